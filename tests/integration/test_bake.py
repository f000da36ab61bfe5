import io
import json
import subprocess
import tarfile
from dataclasses import replace

from pinwheel.dockerfile import document
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.execute import pin_trees
from pinwheel.execute.session import Session
from pinwheel.graph.nodes import Pin
from pinwheel.oci.repository import digest_of
from pinwheel.release.bake_export import BakeTarget, bake_file
from pinwheel.workspace.build_spec import BuildSpec
from pinwheel.workspace.lock_file import Lock
from support.engines import BUSYBOX
from support.files import commit, write
from support.registry import Registry
from unit.oci.mock_registry import push_image

PATCH = b"--- a/lib.c\n+++ b/lib.c\n@@ -1 +1 @@\n-old\n+patched\n"
TEXT = '${HOME} $${a} %{if} %%{b} $ "c" \\d'


def bake(engine, root, text, name, **variables):
    """The image's files, in the form that `Workspace.files` gives."""
    write(root, {"dist/bake/docker-bake.json": text})
    argv = [*engine.buildx, "bake", f"--builder={engine.builder}"]
    argv += ["--file=dist/bake/docker-bake.json", f"--set={name}.output=type=tar,dest=dist/out.tar"]
    env = {**engine.env, **variables}
    result = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True)
    assert not result.returncode, result.stderr
    with tarfile.open(root / "dist/out.tar") as tar:
        data = {m.name: tar.extractfile(m).read() for m in tar if m.isreg()}
        return {m.name: (m.type, m.mode, m.uid, m.linkname, data.get(m.name, b"")) for m in tar}


def test_buildx_builds_the_same_files_from_the_bake_file(workspace, tmp_path, nonce):
    dockerfile = f"""
        FROM scratch AS lib-src
        FROM {BUSYBOX} AS build
        ARG TEXT ARCH LIB_COMMIT
        RUN --network=none --mount=from=lib-src,target=/src \\
            cp -a /src /out && printf '%s\\n' "$TEXT" $ARCH $LIB_COMMIT {nonce} > /out/args
        FROM scratch AS app
        COPY --from=build /out/ /lib/
        COPY --from=extra / /extra/
        COPY main.c /
        FROM scratch AS other
    """
    root, files = workspace.root, {"main.c": nonce, "extra/a": "a", "extra/.dockerignore": "a"}
    write(root, {"Dockerfile": dockerfile, **files})
    tree = {"lib.c": "old\n", "docs/kept": nonce, ".dockerignore": "docs"}
    pin = Pin("lib", "lib/pin.toml", "git", str(tmp_path / "lib"), "", "", "lib-src")
    pin = replace(pin, checksum=commit(tmp_path / "lib", tree), args={"commit": "LIB_COMMIT"})
    pin = replace(pin, patches=(("patches/fix.patch", PATCH),))
    fields = {"pins": (pin,), "contexts": {"extra": Ref("folder", "extra")}}
    own = workspace.files(workspace.build("app", {"TEXT": TEXT, "ARCH": "b"}, **fields))

    session = Session(workspace.settings, workspace.engine)
    (root / "dist/bake/pins").mkdir(parents=True)
    pin_trees.copy_pin(session, pin, pin_trees.fetch_pin(session, pin), root / "dist/bake/pins/lib")
    loaded = document.load((root / "Dockerfile").read_bytes(), "Dockerfile")
    spec = BuildSpec(loaded, matrix={"ARCH": ("a", "b")}, **fields)
    targets = [BakeTarget("app/b", "app", {"ARCH": "b"}, ())]
    private, public = (
        bake_file(one, {"TEXT": TEXT}, ".", targets, {"lib": "dist/bake/pins/lib"})
        for one in (spec, replace(spec, public_args=("TEXT",)))
    )

    assert bake(workspace.engine, root, public, "app_b") == own
    assert bake(workspace.engine, root, private, "app_b", TEXT=TEXT) == own
    assert (own["lib/lib.c"][-1], own["lib/docs/kept"][-1]) == (b"patched\n", nonce.encode())
    assert own["lib/args"][-1].decode().splitlines() == [TEXT, "b", pin.checksum, nonce]


def test_a_locked_base_is_used_after_its_tag_has_moved(engine, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        repository, base = registry.repository("base"), f"{registry.host}/base:1"
        locked, _ = (push_file(repository, text) for text in (b"locked", b"moved"))
        dockerfile = f"FROM {base}\nCOPY main.c /\n"
        root = write(tmp_path / "root", {"docker/Dockerfile": dockerfile, "src/main.c": "c"})
        loaded = document.load(dockerfile.encode(), "docker/Dockerfile")
        spec = BuildSpec(loaded, lock=Lock(bases={base: locked}))
        text = bake_file(spec, {}, "src", [BakeTarget("app", "stage-0", {}, ())], {})
        files = bake(engine, root, text, "app")
    assert {name: entry[-1] for name, entry in files.items()} == {"is": b"locked", "main.c": b"c"}


def push_file(repository, text):
    """Tags an image of one file as 1, and gives its digest."""
    layer, member = io.BytesIO(), tarfile.TarInfo("is")
    member.size = len(text)
    with tarfile.open(fileobj=layer, mode="w") as tar:
        tar.addfile(member, io.BytesIO(text))
    rootfs = {"type": "layers", "diff_ids": [digest_of(layer.getvalue())]}
    config = {"os": "linux", "architecture": host_platform().split("/")[1], "rootfs": rootfs}
    return push_image(repository, "1", layer.getvalue(), json.dumps(config).encode()).digest
