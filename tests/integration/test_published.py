"""`inspect`, `diff`, `find`, `promote` and `expire` on a real registry. None needs an engine."""

import itertools
import json
import threading
import time
from dataclasses import replace
from functools import partial

import pytest

from pinwheel.errors import BuildError
from pinwheel.oci.repository import INDEX, Manifest, descriptor
from pinwheel.release.provenance.attached_files import Document
from pinwheel.release.provenance.attachments import attach
from pinwheel.release.provenance.release_record import MEDIA_TYPE, TestRun
from pinwheel.release.tag_claims import set_new_tag
from support.cli import attempt, pinwheel
from support.crane import crane
from support.files import commit, git
from support.published import Cosign, digests, publish
from support.registry import Registry
from support.relay import relay
from support.runs import Child
from support.slow import full, full_only
from unit.oci.mock_registry import push_image
from unit.release.provenance.subjects import MORI

PASSED = TestRun("t", True, 3)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PINWHEEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("pinwheel.release.provenance.attachments._SETTLE_SECONDS", (0, 0))


@pytest.fixture
def place(registry, nonce):
    return registry.repository(nonce)


def name(place, tag=""):
    return place.name.repository + (tag and f":{tag}")


def day(ago):
    return time.strftime("%Y%m%d", time.gmtime(time.time() - ago * 86400))


def index_of(place, tag, images):
    entries = [
        {**descriptor(one.media_type, one.data), "platform": {"os": "linux", "architecture": arch}}
        for arch, one in images.items()
    ]
    place.put_manifest(index := Manifest.of(INDEX, manifests=entries), tag)
    return index


def test_an_image_of_an_older_release_is_inspected_compared_and_promoted(place, registry):
    old = publish(place, "old", has_record=False)
    moved = replace(MORI, checksum="8d" * 20, patches=())
    new = publish(place, "new", mori=moved, contents={"deb/libc6": "2.42", "pypi/new": "1"})
    (release,) = pinwheel("inspect", name(place, "old"), "--format=json").json["releases"]
    assert (release["commit"], release["pins"][0]["commit"]) == ("", MORI.checksum)
    assert pinwheel("inspect", name(place, "old"), "--sbom").json["bomFormat"] == "CycloneDX"
    found = pinwheel("diff", name(place, "old"), name(place, "new"), "--format=json").json
    assert found["pins"][0] == {"name": "mori", "from": MORI.checksum, "to": moved.checksum}
    assert (found["pins"][1]["name"], found["pins"][1]["to"]) == (
        "mori 3rdparty/mori/patches/fix build.patch",
        None,
    )
    assert [tuple(one.values()) for one in found["packages"]] == [
        ("deb/libc6", "2.41-12", "2.42"),
        ("pypi/new", None, "1"),
        ("pypi/typing_extensions", "4.16.0 4.3.0", None),
    ]
    assert found["settings"] == [{"name": "ENV A", "from": "old", "to": "new"}]
    assert found["pull_bytes"] == new.blobs[1]["size"]
    copy = f"{name(place)}-copy:1"
    pinwheel("promote", name(place, "old"), copy)
    assert crane("digest", copy).decode().strip() == old.digest
    assert pinwheel("pins", copy).stdout == pinwheel("pins", name(place, "old")).stdout


def test_diff_and_find_answer_for_every_platform_of_an_index(place):
    moved = replace(MORI, checksum="8d" * 20)
    same, old, new = publish(place, "x"), publish(place, "y"), publish(place, "z", mori=moved)
    index_of(place, "old", {"amd64": same, "arm64": old, "s390x": same})
    index_of(place, "new", {"amd64": same, "arm64": new, "riscv64": push_image(place, "bare")})
    images = (name(place, "old"), name(place, "new"))

    found = pinwheel("diff", *images, "--format=json").json
    each = {one["platform"]: one["pins"] for one in (found, *found["other_platforms"])}
    pin = {"name": "mori", "from": MORI.checksum, "to": moved.checksum}
    assert each == {"linux/amd64": [], "linux/arm64": [pin]}
    assert found["notes"] == [
        "Only the first has linux/s390x.",
        "Only the second has linux/riscv64.",
    ]
    for form in ("text", "markdown"):
        assert moved.checksum in pinwheel("diff", *images, f"--format={form}").stdout
    assert moved.checksum not in pinwheel("diff", *images, "--platform=linux/amd64").stdout

    find = partial(pinwheel, "find", name(place), "--match=[no]??", "--format=json")
    assert find(f"--pin=mori={moved.checksum}").json["only_on"] == {"new": ["linux/arm64"]}
    assert find("--pin=mori=0123456").json == {"tags": [], "only_on": {}, "unknown": ["new"]}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_promotion_requires_tests_of_each_image_that_shares_a_platform(place, is_nested):
    entries = [
        {
            **one.descriptor,
            "platform": {"os": "windows", "architecture": "amd64", "os.version": tag},
        }
        for tag, tests in (("2019", []), ("2022", [PASSED]))
        for one in [publish(place, tag, tests=tests)]
    ]
    if is_nested:
        place.put_manifest(inner := Manifest.of(INDEX, manifests=entries[:1]))
        entries[0] = inner.descriptor
    place.put_manifest(Manifest.of(INDEX, manifests=entries), "all")
    said = attempt("promote", name(place, "all"), name(place, "stable"), "--require-tests").stderr
    assert "for windows/amd64 is not promoted: no test of it" in said


def test_a_foreign_layer_is_promoted_without_being_fetched(place):
    image = push_image(place, "own")
    foreign = descriptor("application/vnd.oci.image.layer.nondistributable.v1.tar+gzip", b"base")
    layers = [{**foreign, "urls": ["http://127.0.0.1:1/base"]}, *image.json["layers"]]
    place.put_manifest(
        whole := Manifest.of(image.media_type, **{**image.json, "layers": layers}), "1"
    )
    for copy in (f"{name(place)}-copy:1", name(place, "2")):
        pinwheel("promote", name(place, "1"), copy)
        assert crane("digest", copy).decode().strip() == whole.digest


def test_each_tag_of_one_image_has_the_pins_that_it_was_published_with(place):
    for tag, checksum in (("a", "aa" * 20), ("b", "bb" * 20)):
        publish(place, tag, "the same bytes", replace(MORI, checksum=checksum))
    assert pinwheel("find", name(place), "--pin=mori=bbbbbbb").stdout == "b\n"
    found = pinwheel("diff", name(place, "a"), name(place, "b"), "--format=json").json
    assert (found["pins"][0]["to"], found["pull_bytes"]) == ("bb" * 20, 0)


def test_a_search_follows_history_and_reads_only_what_is_new(place, registry, tmp_path):
    source, commits = tmp_path / "mori", []
    commit(source, {"a": "0"})
    for subject in ("Start", "Mend the ring (#509)", 'Revert "Mend the ring (#509)" (#600)'):
        git(source, "commit", "--quiet", "--allow-empty", f"--message={subject}")
        commits.append(git(source, "rev-parse", "HEAD"))
        publish(place, f"t{len(commits)}", mori=replace(MORI, checksum=commits[-1]))
    publish(place, "stated", mori=replace(MORI, contains=("#509",)), contents={"pypi/A_b": "1.2"})
    push_image(place, "foreign")
    find = partial(pinwheel, "find", name(place), "--format=json")

    def tags(*flags):
        found = find(*flags).json
        return [one["tag"] for one in found["tags"]], found["unknown"]

    assert tags("--contains=mori=#509") == (["stated"], ["foreign", "t1", "t2", "t3"])
    assert tags("--contains=#509", f"--source=mori={source}") == (["stated", "t2"], ["foreign"])
    assert tags(f"--contains=mori={commits[0][:9]}", f"--source=mori={source}", "--match=t*")[
        0
    ] == ["t1", "t2", "t3"]
    assert tags("--package=a-b==1.*")[0] == ["stated"]
    assert tags("--package=g++")[0] == []  # Only its build had it.
    notes = pinwheel(
        "diff", name(place, "t1"), name(place, "t2"), f"--source=mori={source}", "--format=markdown"
    )
    assert f"  - `{commits[1][:12]}` `Mend the ring (#509)`" in notes.stdout

    publish(place, "t1", "moved", replace(MORI, checksum=commits[1]))
    assert tags(f"--pin=mori={commits[1]}", "--match=t*")[0] == ["t1", "t2"]


def test_a_second_search_sees_an_old_nightly_that_moved_or_gained_a_record(place):
    moved, again, other = f"a-{day(3)}", f"b-{day(3)}", replace(MORI, name="other")
    publish(place, moved, "first")
    publish(place, again, "second")
    assert pinwheel("find", name(place), "--pin=other").stdout.split() == []
    publish(place, moved, "third", other)
    publish(place, again, "second", other)
    assert pinwheel("find", name(place), "--pin=other").stdout.split() == [moved, again]


@pytest.mark.parametrize(
    ("tests", "flag", "refusal"),
    [
        ([PASSED], "--require-tests", ""),
        ([], "--require-tests", "no test of it is on record"),
        ([replace(PASSED, skipped=3)], "--require-tests", "no test of it is on record"),
        ([PASSED, TestRun("u", False)], "--require-tests", "u failed"),
        ([PASSED], "--require-gpu", "no test ran on a GPU"),
        ([replace(PASSED, skipped=1, skipped_for_gpu=1)], "--require-gpu", "skipped what needs"),
        ([replace(PASSED, gpus="90402")], "--require-gpu", ""),
    ],
)
def test_a_promotion_can_require_tests(place, tests, flag, refusal):
    publish(place, "nightly", tests=tests)
    output = attempt("promote", name(place, "nightly"), name(place, "stable"), flag)
    assert (output.status, refusal in output.stderr) == (int(bool(refusal)), True), output.stderr
    assert ("stable" in place.tags()) == (not refusal)


@full
def test_only_a_signed_record_counts_once_a_signature_is_required(place, tmp_path, monkeypatch):
    ours, other = Cosign(tmp_path / "ours"), Cosign(tmp_path / "other")
    for variable, value in ours.env.items():
        monkeypatch.setenv(variable, value)
    image, stable = name(place, "nightly"), name(place, "stable")
    publish(place, "nightly", tests=[TestRun("t", False)])
    promote = partial(attempt, "promote", image, stable, f"--require-signature={ours.public_key}")
    assert "lacks that signature" in promote().stderr
    pinwheel("sign", image, f"--key={other.key}")
    assert "lacks that signature" in promote().stderr
    pinwheel("sign", image, f"--key={ours.key}")
    signed = digests(name(place))
    pinwheel("sign", image, f"--key={ours.key}")
    assert digests(name(place)) == signed
    assert "NOT SIGNED" not in pinwheel("verify", image, f"--key={ours.public_key}").stdout
    publish(place, "nightly", tests=[PASSED])  # As anybody could who can push.
    assert "t failed" in promote("--require-tests").stderr
    assert attempt("verify", image, f"--key={ours.public_key}").status == 1
    assert "stable" not in place.tags()


def fill(place):
    """Nightlies of two series, of which some are named by something else too."""
    images = {ago: publish(place, f"v1.{ago}-a-{day(ago)}") for ago in (1, 10, 20, 30, 40)}
    publish(place, f"v1.0-b-{day(50)}")
    place.put_manifest(images[20], "stable")
    index_of(place, "both", {"amd64": images[30]})
    own = {"amd64": publish(place, f"sha256-{'0' * 64}.image"), "arm64": images[20]}
    index_of(place, f"v1.0-a-{day(60)}", own)
    return images


def test_expiry_spares_what_is_named_and_leaves_nothing_of_the_rest(place):
    images, before = fill(place), digests(name(place))
    rules = ("expire", name(place), "--older-than=15d", "--keep=1", "--format=json")
    found = pinwheel(*rules).json
    assert digests(name(place)) == before
    assert sorted(found["expired"]) == [f"v1.0-a-{day(60)}", f"v1.40-a-{day(40)}"]
    assert found["spared"] == {f"v1.20-a-{day(20)}": "stable", f"v1.30-a-{day(30)}": "both"}
    pinwheel(*rules, "--delete")
    gone = (images[40].digest, before[f"sha256-{'0' * 64}.image"], before[f"v1.0-a-{day(60)}"])
    kept = {t: d for t, d in before.items() if d not in gone and t.replace("-", ":") not in gone}
    assert digests(name(place)) == kept
    assert all(pinwheel("pins", name(place, tag)).stdout for tag in ("stable", "both"))


def test_expiry_pulls_only_indexes(place, registry):
    fill(place)
    registry.requests()
    pinwheel("expire", name(place), "--older-than=15d", "--keep=1", "--delete")
    asked = (
        path for verb, path, status, _ in registry.requests() if (verb, status) == ("GET", 200)
    )
    digests = [path.rpartition("/")[2] for path in asked if "/manifests/" in path]
    read = [json.loads(registry.blob_file(digest).read_bytes()) for digest in digests]
    assert {manifest["mediaType"] for manifest in read} == {INDEX}


def state(registry, path):
    """Every manifest and tag that the registry holds of a repository, from its own files."""
    folder = registry.folder / "data/docker/registry/v2/repositories" / path / "_manifests"
    links = (*folder.glob("revisions/*/*/link"), *folder.glob("tags/*/current/link"))
    return {str(link.relative_to(folder)): link.read_text() for link in links}


@pytest.mark.parametrize("command", full_only("promote", "expire"))
def test_a_run_that_is_killed_at_each_request_ends_as_an_undisturbed_one(registry, command, nonce):
    victim, source = {}, registry.repository(f"{nonce}/source")
    index_of(source, "new", {arch: publish(source, arch) for arch in ("amd64", "arm64")})

    def on_request():
        if victim and next(victim["requests"]) == victim["at"]:
            victim["child"].kill()

    def prepared(host, path):
        place = registry.repository(path)
        if command == "promote":
            publish(place, "stable", has_record=False)
            return (
                "promote",
                f"{host}/{source.name.path}:new",
                f"{host}/{path}:stable",
                f"{host}/{path}:2",
            )
        index_of(place, f"a-{day(9)}", {"amd64": push_image(place, f"a-{day(8)}", b"inner")})
        for ago in (1, 7):
            publish(place, f"a-{day(ago)}", has_record=False)
        return ("expire", f"{host}/{path}", "--keep=1", "--delete")

    pinwheel(*prepared(registry.host, f"{nonce}/whole"))
    with relay(registry, on_request) as behind:
        for at in itertools.count():
            args = prepared(behind.host, path := f"{nonce}/{at}")
            child = Child(lambda args=args: pinwheel(*args).status, held=True)
            victim.update(child=child, at=at, requests=itertools.count())
            child.release()
            was_killed = child.wait() is None
            victim["at"] = None
            if command == "promote":  # Whichever image it names by now has its documents.
                assert "MORI_COMMIT" in pinwheel("pins", f"{registry.host}/{path}:stable").stdout
            pinwheel(*args)
            assert state(registry, path) == state(registry, f"{nonce}/whole")
            if not was_killed:
                break
    print(f"\n{command}: killed at each of {at} requests")
    assert at > 20


class Paced:
    """A repository whose requests on tags wait for their turn."""

    def __init__(self, place):
        self.place, self.go, self.done = place, threading.Semaphore(0), threading.Semaphore(0)
        self.name, self.put_blob, self.has_ended = place.name, place.put_blob, False

    def __getattr__(self, method):
        def call(*args):
            self.go.acquire()
            try:
                return getattr(self.place, method)(*args)
            finally:
                self.done.release()

        return call

    def step(self):
        self.go.release()
        while not self.done.acquire(timeout=0.01) and not self.has_ended:
            pass


@full
def test_of_two_publishers_of_one_tag_at_most_one_succeeds_in_any_order(place):
    images = [push_image(place, tag, tag.encode()) for tag in "ab"]
    for number, turns in enumerate(itertools.combinations(range(8), 4)):
        sides, winners, tag = [Paced(place), Paced(place)], [], f"v{number}"

        def race(side, image, tag=tag, winners=winners):
            try:
                set_new_tag(side, image, tag)
                winners.append(image.digest)
            except BuildError:
                pass
            side.has_ended = True

        threads = [threading.Thread(target=race, args=pair) for pair in zip(sides, images)]
        for thread in threads:
            thread.start()
        for turn in range(8):
            sides[turn in turns].step()
        for side, thread in zip(sides, threads):
            side.go.release(9)
            thread.join()
        assert winners in ([], [place.digest(tag)]), turns


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("promote", "{name}:1", "{name}@sha256:" + "0" * 64), "cannot be a new name"),
        (("promote", "{name}:absent", "{name}:2"), "has no image"),
        (("expire", "{name}"), "not clear what is old"),
        (("expire", "{name}:1", "--keep=1"), "give its repository"),
        (("find", "{name}", "--contains=mori=main"), "no pull request and no commit"),
        (("find", "{name}-absent", "--pin=mori"), "has no tag of"),
        (("verify", "{name}:1"), "whose signature is wanted"),
        (("inspect", "localhost/a"), "is in no registry"),
    ],
)
def test_bad_input_gets_one_message(place, args, message):
    push_image(place, "1")
    output = attempt(*(arg.replace("{name}", name(place)) for arg in args))
    assert (output.status, message in output.stderr) == (2, True), output.stderr


def test_a_record_that_is_not_ours_is_passed_over(place):
    image = publish(place, "1")
    forged = {"format": 1, "digest": image.digest, "tests": [{"name": 1, "passed": True}]}
    documents = [Document("", MEDIA_TYPE, data) for data in (b"[", json.dumps(forged).encode())]
    attach(place, image, documents)
    assert len(pinwheel("inspect", name(place, "1"), "--format=json").json["releases"]) == 1
