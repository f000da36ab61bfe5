import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pinwheel.wheels.index.add import add
from support.cli import attempt, pinwheel
from support.files import write
from unit.wheels.indexes import anchors, hrefs, sha256, snapshot, wheel
from unit.wheels.wheel_factory import make_wheel, unpack

BASE = "https://files.invalid/v1.0"
NAME = "demo-1.0+rocm1000-py3-none-any.whl"
PAGE = "rocm1000/demo/index.html"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "index"


def run_add(root, *words, base=BASE):
    return attempt("index", "add", root, *words, "--base-url", base, "--format=json")


def upstream_line(name, digest):
    return f'<a href="{BASE}/{name}#sha256={digest}">{name}</a><br>\n'


def test_layout_and_adding_twice(tmp_path, root):
    path = wheel(tmp_path)
    assert run_add(root, path, path, base="https://files.invalid/{name} v{version}/").json[
        "added"
    ] == [NAME]
    url = "https://files.invalid/demo%20v1.0/demo-1.0%2Brocm1000-py3-none-any.whl"
    text = (root / PAGE).read_text()
    assert text.startswith("<!DOCTYPE html>")
    assert f'data-requires-python="&gt;=3.9">{NAME}</a>' in text
    assert anchors(text) == [
        {"href": f"{url}#sha256={sha256(path)}", "data-requires-python": ">=3.9"}
    ]
    assert hrefs((root / "index.html").read_text()) == ["rocm1000/"]
    assert hrefs((root / "rocm1000/index.html").read_text()) == ["demo/"]
    assert json.loads((root / "rocm1000/index.json").read_text())["projects"] == [{"name": "demo"}]
    assert json.loads((root / "rocm1000/demo/index.json").read_text())["files"] == [
        {
            "filename": NAME,
            "url": url,
            "hashes": {"sha256": sha256(path)},
            "requires-python": ">=3.9",
        }
    ]
    before = snapshot(root)
    again = run_add(root, path, base="https://files.invalid/demo%20v1.0")
    assert again.json == {"added": [], "unchanged": [NAME], "duplicates": [], "written": []}
    elsewhere = run_add(root, path)
    assert (elsewhere.status, f"is listed at {url}" in elsewhere.stderr) == (2, True)
    assert snapshot(root) == before


def test_a_wheel_that_has_moved_is_installed_from_its_new_place(tmp_path, root):
    run_add(root, wheel(root / "old"), base="../../old")
    pinwheel("index", "yank", root, NAME, "--reason=slow")
    (root / "old").rename(root / "new")
    assert run_add(root, root / "new" / NAME, base="../../new").json["added"] == [NAME]
    pip = [sys.executable, "-m", "pip", "--isolated", "download", "demo==1.0+rocm1000"]
    pip += [f"--index-url={(root / 'rocm1000').as_uri()}", f"--dest={tmp_path}/got"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(pip, env=env, capture_output=True, text=True, check=True)
    assert "slow" in done.stderr
    assert sha256(tmp_path / "got" / NAME) == sha256(root / "new" / NAME)


def test_a_yank_that_another_tools_json_page_would_miss_is_refused(tmp_path, root):
    run_add(root, wheel(tmp_path))
    theirs = json.dumps({"meta": {"api-version": "1.0"}, "name": "demo", "files": []})
    before = snapshot(write(root, {"rocm1000/demo/index.json": theirs}))
    output = attempt("index", "yank", root, NAME)
    assert (output.status, "another tool keeps this page" in output.stderr) == (2, True)
    assert snapshot(root) == before


def test_a_wheel_without_a_local_version_goes_under_the_root(tmp_path, root):
    assert "demo/index.html" in run_add(root, wheel(tmp_path, "1.0rc1")).json["written"]
    assert hrefs((root / "index.html").read_text()) == ["demo/"]


def test_concurrent_adds_in_any_order_give_the_same_bytes(tmp_path, root):
    paths = [wheel(tmp_path, f"1.{n}.dev1+rocm{700 + n % 3}") for n in range(12)]
    add(tmp_path / "serial", paths, BASE)
    random.Random(4).shuffle(paths)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: add(root, [path], BASE), paths))
    assert snapshot(root) == snapshot(tmp_path / "serial")


@pytest.mark.parametrize("name", [NAME, "Demo-1.0.0+ROCm1000-py3-none-any.whl"])
def test_other_bytes_are_refused_and_nothing_is_written(tmp_path, root, name):
    run_add(root, wheel(tmp_path))
    before = snapshot(root)
    other = wheel(tmp_path / "other", code=b"").rename(tmp_path / "other" / name)
    output = run_add(root, wheel(tmp_path, "0.9+rocm720"), other)
    assert output.status == 2
    assert f"{root / PAGE}:5: {name} is already published with other bytes" in output.stderr
    assert snapshot(root) == before


def test_an_upstream_page_keeps_every_line(tmp_path, root):
    listed = wheel(tmp_path, "0.3+rocm1000")
    old = "".join(upstream_line(listed.name, x) for x in ("a" * 64, "b" * 64, sha256(listed)))
    home = "<html><body><h1>Caf\xe9</h1>\r\n<a href='cu130/'>CUDA</a><!-- <a href='rocm1000/'> -->"
    foreign = {
        "cu130/demo/index.html": b"x",
        "rocm1000/older/index.html": b"x",
        "index.json": b"[]",
    }
    write(root, {PAGE: old, "index.html": f"{home}</body></html>".encode("latin-1"), **foreign})
    assert "already published with other bytes" in run_add(root, listed).stderr
    output = run_add(root, wheel(tmp_path))
    assert (output.json["added"], output.json["duplicates"]) == ([NAME], [listed.name])
    assert "on lines 5, 6, 7, with different hashes" in output.stderr
    assert "index.json: not Pinwheel's" in output.stderr
    text = (root / PAGE).read_text()
    assert old in text
    assert (
        len(hrefs(text))
        == len(json.loads((root / "rocm1000/demo/index.json").read_text())["files"])
        == 4
    )
    link = '\n<a href="rocm1000/">rocm1000</a><br>\n'
    assert (root / "index.html").read_bytes() == f"{home}{link}</body></html>".encode("latin-1")
    assert hrefs((root / "rocm1000/index.html").read_text()) == ["demo/", "older/"]
    assert foreign.items() <= snapshot(root).items()


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (f'<a href="{NAME}">x</a>', "listed with no SHA-256"),
        ('<meta name="pypi:repository-version" content="2.0">', "has format 2.0"),
        ("<!-- never closed", "ends inside"),
        ("<a>".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_page_that_cannot_be_extended_is_left_alone(tmp_path, root, page, cause):
    before = snapshot(write(root, {PAGE: page}))
    output = run_add(root, wheel(tmp_path))
    assert output.status == 2
    assert output.stderr.startswith(f"{root / PAGE}:1: ") and cause in output.stderr
    assert snapshot(root) == before


def test_metadata_is_announced_only_where_it_is(tmp_path, root):
    def announced(root):
        return anchors((root / PAGE).read_text())[0].get("data-core-metadata")

    path = wheel(root / "files")
    metadata = path.with_name(f"{NAME}.metadata")
    assert "would be dead" in run_add(tmp_path / "a", path, base="../../files").stderr
    assert "would be dead" in run_add(tmp_path / "a", path, "--served-from", tmp_path).stderr
    assert not (tmp_path / "a").exists()
    run_add(tmp_path / "b", path)
    assert not (announced(tmp_path / "b") or metadata.exists())
    run_add(root, path, base="../../files")
    run_add(tmp_path / "c", path, "--served-from", path.parent)
    run_add(tmp_path / "d", path, base=path.parent.as_uri())
    assert metadata.read_bytes() == unpack(path)["demo-1.0+rocm1000.dist-info/METADATA"]
    assert {announced(x) for x in (root, tmp_path / "c", tmp_path / "d")} == {
        f"sha256={sha256(metadata)}"
    }
    file = json.loads((root / "rocm1000/demo/index.json").read_text())["files"][0]
    assert file["core-metadata"] == {"sha256": sha256(metadata)}


def test_yank_and_unyank_with_markup_in_the_text(tmp_path, root):
    text = "\"'><script>x</script> &amp; \u00e9"
    path = wheel(tmp_path, python=text)
    run_add(root, path)
    before = snapshot(root)
    words = "index", "yank", root, path, "--reason", text
    assert pinwheel(*words).stdout == f"yanked {NAME}\n"
    assert pinwheel(*words, "--format=json").json["unchanged"] == [NAME]
    run_add(root, path)
    [anchor] = anchors((root / PAGE).read_text())
    assert anchor["data-yanked"] == anchor["data-requires-python"] == text
    assert json.loads((root / "rocm1000/demo/index.json").read_text())["files"][0]["yanked"] == text
    assert pinwheel("index", "unyank", root, NAME, "--format=json").json["unyanked"] == [NAME]
    output = attempt("index", "yank", root, NAME, NAME.replace("1.0", "1.1"))
    assert output.status == 2 and f"did you mean {NAME}?" in output.stderr
    assert snapshot(root) == before


def test_bad_input_writes_nothing(tmp_path, root):
    good = wheel(tmp_path, "2.0+rocm1000")
    cut, flipped = wheel(tmp_path / "cut"), wheel(tmp_path / "flipped")
    cut.write_bytes(cut.read_bytes()[:-40])
    flipped.write_bytes(flipped.read_bytes().replace(b"= 42", b"= 43"))
    for bad, base, cause in [
        (cut, BASE, "truncated or damaged"),
        (flipped, BASE, "truncated or damaged"),
        (make_wheel(tmp_path / "a", {"../x": b""}), BASE, "leaves the wheel's root"),
        (
            make_wheel(tmp_path / "b", tag="py3-none-any", name=NAME),
            BASE,
            "METADATA has Version: 1.0",
        ),
        (wheel(tmp_path / "c", "2.0+rocm1000", b""), BASE, "same name and other bytes"),
        (good, "https://me:secret@files.invalid/", "holds credentials"),
        (good, "https://me:se/cret@files.invalid/", "not a plain URL"),
        (good, "https://files.invalid/?token=secret", "not a plain URL"),
        (good, "javascript:x", "cannot download"),
        (good, "https://files.invalid/{tag}", "unknown placeholder"),
    ]:
        output = run_add(root, good, bad, base=base)
        assert output.status == 2 and cause in output.stderr and "cret" not in output.stderr
        assert not root.exists()
    assert "Not a directory" in run_add(good, good).stderr
