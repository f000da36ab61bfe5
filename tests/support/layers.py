"""Files of every kind for a step to write, and reading them back out of an image's layers."""

import io
import json
import tarfile

import zstandard

# A Python program. It writes /out/ARGV1, with ARGV2 as the text of the small files.
EVERY_KIND_OF_FILE = r"""
import os, stat, struct, sys
os.makedirs(top := f"/out/{sys.argv[1]}/empty", 0o710)
os.chdir(f"{top}/..")
for name, size in (("small", 3), ("none", 0), ("block", 512), ("large", 300_000), ("frames", 9 << 20)):
    open(name, "wb").write((name.encode() * size)[:size])
for name in ("x" * 200, "caf\u00e9 'a'", b"\xff\n", "setuid", "owned", "able", "noted", "dated"):
    open(name, "w").write(sys.argv[2])
os.makedirs("d" * 90 + "/" + "e" * 90)
os.link("x" * 200, "y" * 150)
os.link("large", "linked")
os.symlink("/etc/" + "z" * 150, "far")
os.symlink("small", "near")
os.mkfifo("pipe")
os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
os.chmod("setuid", 0o6755)
os.chown("owned", 3_000_000, 7)
os.setxattr("able", "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))
os.setxattr("noted", "user.note", b"\xff")
for folder, folders, files in os.walk(b"/out"):
    for name in folders + files:
        os.utime(folder + b"/" + name, (1.6e9 + 0.75,) * 2, follow_symlinks=False)
os.utime("dated", (1e8, 1e8))
"""


def layers_of(machine, name):
    """The entries of each layer as the image has them, with their content."""
    archive = machine.folder.parent / "saved.tar"
    machine.docker("save", f"--output={archive}", name)
    with tarfile.open(archive) as saved:
        (manifest,) = json.load(saved.extractfile("manifest.json"))
        blobs = [saved.extractfile(path).read() for path in manifest["Layers"]]
        config = json.load(saved.extractfile(manifest["Config"]))
    return config, [entries_in(blob) for blob in blobs]


def entries_in(blob):
    if blob.startswith(zstandard.FRAME_HEADER):
        blob = zstandard.ZstdDecompressor().stream_reader(blob, read_across_frames=True).read()
    with tarfile.open(fileobj=io.BytesIO(blob)) as tar:
        return {
            m.name: (
                *(m.type, m.mode, m.uid, m.gid, m.linkname, m.devmajor, m.devminor, m.mtime),
                {key: value for key, value in m.pax_headers.items() if "xattr" in key},
                tar.extractfile(m).read() if m.isreg() else b"",
            )
            for m in tar
        }
