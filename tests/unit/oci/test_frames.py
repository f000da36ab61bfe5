"""A layer is the same bytes, whatever it could copy from an earlier one."""

import io
import random
import tarfile

import pytest
import zstandard

from pinwheel.oci import frames, layers


def written(path, files, earlier):
    """The layer, and what the next one can copy from it."""
    writer = layers.LayerWriter(path, None, True, earlier)
    for name, content in files.items():
        member = tarfile.TarInfo(name)
        member.size = len(content)
        layers.add_entry([writer], member, [content])
    return writer.close(), frames.EarlierLayer(path, writer.frames.index)


def random_files(dice):
    sizes = (dice.choice([0, 10, 5000, 300_000]) for _ in range(12))
    return {f"f{i}": dice.randbytes(size // 2) * 2 for i, size in enumerate(sizes)}


@pytest.fixture
def nothing(tmp_path):
    return frames.EarlierLayer(tmp_path / "absent", {})


@pytest.mark.parametrize("harm", [None, "flipped", "cut", "removed"])
@pytest.mark.parametrize("seed", range(5))
def test_a_layer_does_not_depend_on_the_one_before(tmp_path, nothing, seed, harm):
    dice = random.Random(seed)
    files = random_files(dice)
    _, earlier = written(tmp_path / "old", files, nothing)
    data = bytearray(earlier.path.read_bytes())
    for _ in range(8 * (harm == "flipped")):
        data[dice.randrange(len(data))] ^= 1
    earlier.path.write_bytes(data[: len(data) // 2] if harm == "cut" else data)
    if harm == "removed":
        earlier.path.unlink()
    files.update(dice.sample(sorted(random_files(dice).items()), 2))

    layer, _ = written(tmp_path / "new", files, earlier)

    assert layer == written(tmp_path / "alone", files, None)[0]
    with (tmp_path / "new").open("rb") as file:
        archive = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert {one.name: tar.extractfile(one).read() for one in tar} == files


def test_only_what_has_changed_is_compressed(tmp_path, nothing, monkeypatch):
    files = {name: name.encode() * 300_000 for name in "abc"}
    _, earlier = written(tmp_path / "old", files, nothing)
    seen, compress = [], zstandard.compress
    monkeypatch.setattr(zstandard, "compress", lambda *a: seen.append(a[0]) or compress(*a))
    written(tmp_path / "new", {**files, "b": b"x" * 300_000}, earlier)
    assert seen == [b"x" * 300_000]
