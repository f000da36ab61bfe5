"""This repository's workflows under `act`, on the Debian flavors and three runners.

They run in the order of a project's life, and each test builds on those before it.
"""

import json
import re
import time
from collections import Counter

import pytest

from support.act import Act
from support.crane import crane
from support.files import ROOT, commit, git, replace
from support.github import TOKEN, bare_repository, serve_github
from support.nested import Pants, copy_repository
from support.registry import PASSWORD, USER, Registry
from support.slow import full

pytestmark = full

ARCHS = ("gfx942", "gfx950")
OLDER_MORI = "1.2.3.post1"
OF_MORI = {
    *(f"mori-{part}/debian724" for part in ("wheel", "kernel-tree")),
    *(f"{stage}/debian724/{arch}" for stage in ("mori-kernels", "transfer") for arch in ARCHS),
}
WRITER = {"STORE_WRITE_TOKEN": PASSWORD, "HUB_TOKEN": PASSWORD}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """GitHub, with the repository, its variables and a registry."""
    home = tmp_path_factory.mktemp("ci")
    root, index = copy_repository(home / "repo"), bare_repository(home / "index.git")
    own_names = 'repository="lmsysorg/transfer", nightly_repositories=["lmsysorg/nightly"]'
    replace(root / "docker/BUILD", 'repository="rocm-transfer"', own_names)
    replace(root / "docker/BUILD", '"dist/whl/files"', '"github:acme/whl"')
    replace(root / "docker/BUILD", '"dist/whl"', f'"git+{index}"')
    commit(root)
    with Registry(home / "registry", login=True) as registry, serve_github() as github:
        variables = {
            "PINWHEEL_RUNNERS": 3,
            "PINWHEEL_RUNNER": "release-runner",
            "PINWHEEL_NIGHTLY_RUNNER": "nightly-runner",
            "PINWHEEL_PULL_REQUEST_RUNNER": "pull-request-runner",
            "PINWHEEL_FLAVORS": "debian,debian724",
            "PINWHEEL_IMAGES": "docker:transfer tests/images:transfer",
            "PINWHEEL_INDEXES": "docker:probe-index",
            "PINWHEEL_NIGHTLY_PIN": "mori-wheel",
            "PINWHEEL_NIGHTLY_REF": OLDER_MORI,
            "PINWHEEL_REGISTRY": registry.host,
            "PINWHEEL_SHARED_STORE": f"{registry.host}/stores/main",
            "PINWHEEL_NIGHTLY_STORE": f"{registry.host}/stores/nightly",
            "PINWHEEL_PULL_REQUEST_STORE": f"{registry.host}/stores/pulls",
            "PINWHEEL_PUBLISH_WITHOUT_GPU": "true",
            **dict.fromkeys(("STORE_READER", "STORE_WRITER", "HUB_USER"), USER),
        }
        act = Act(home, root, {"GITHUB_API_URL": github.api_url}, variables)
        act.registry, act.github, act.index = registry, github, index
        registry.log_in(home / "docker")
        yield act


def run(hub, *args):
    """A run, once no stage was built twice in it; and the repositories that it wrote to."""
    hub.registry.requests()
    done = hub.run(*args)
    counts = Counter(stage for stages in done.built.values() for stage in stages)
    assert set(counts.values()) <= {1}, done.built
    # BuildKit's own logs tell the same, and each job has kept them.
    logs = [
        log for log in done.artifacts.glob("logs-*/pinwheel/*.log") if " RUN " in log.read_text()
    ]
    assert set(Counter(log.name for log in logs).values()) <= {1}, logs
    assert bool(logs) == bool(counts)
    assert len([*done.artifacts.glob("logs-*")]) == sum(
        "Job succeeded" in text and "keep-logs" in text for text in done.jobs.values()
    )
    writes = (url for method, url, *_ in hub.registry.requests() if method not in ("GET", "HEAD"))
    return done, {re.match("/v2/(.*?)/(blobs|manifests)/", url)[1] for url in writes}


def stages(done):
    return {stage for own in done.built.values() for stage in own}


def job_of(done, stage):
    return next(job for job, own in done.built.items() if stage in own)


def published(hub, repository):
    env = {"DOCKER_CONFIG": str(hub.home / "docker")}
    name = f"{hub.registry.host}/{repository}"
    tags = [tag for tag in crane("ls", name, env=env).decode().split() if tag.startswith("debian")]
    return {tag: json.loads(crane("config", f"{name}:{tag}", env=env)) for tag in sorted(tags)}


def test_a_merge_fills_the_shared_store_from_several_runners(hub):
    done, written = run(hub, "merge.yml", "push", {"ref": "refs/heads/main"}, WRITER)
    assert written == {"stores/main"}
    assert stages(done) >= {*OF_MORI, "rocm-debian/debian724", "probe/debian/gfx90a"}
    assert (
        len(
            {
                job_of(done, one)
                for one in ("mori-wheel/debian724", "nixl-wheel/debian724", "mpi4py/debian")
            }
        )
        == 3
    )


def test_a_pull_request_builds_its_bump_once_and_leaves_the_shared_store_alone(hub, tmp_path):
    git(hub.repository, "switch", "--quiet", "--create", "bump")
    try:
        env = {"PANTS_PINWHEEL_CACHE_DIR": str(tmp_path), "PANTS_PANTSD": "false"}
        Pants(hub.repository, tmp_path, env)("bump", f"--to={OLDER_MORI}", "3rdparty/mori-wheel")
        commit(hub.repository)
        head = {"ref": "bump", "repo": {"full_name": "acme/images"}}
        event = {"number": 7, "pull_request": {"number": 7, "head": head, "base": {"ref": "main"}}}
        hub.env["GITHUB_REPOSITORY"] = "acme/images"
        secrets = {"STORE_READ_TOKEN": PASSWORD}
        done, written = run(hub, "pull-request.yml", "pull_request", event, secrets)
    finally:
        git(hub.repository, "switch", "--quiet", "main")
    assert (stages(done), written) == (OF_MORI, {"stores/pulls"})
    assert "docker:transfer" in (hub.home / "comment").read_text()
    passed = re.findall(r"✓ \S+test_transfer.py/debian724/(\w+)", "".join(done.jobs.values()))
    assert sorted(passed) == [*ARCHS]


def test_a_nightly_publishes_dated_images_and_writes_nothing_that_a_release_reads(hub):
    days = {time.strftime("%Y%m%d", time.gmtime())}
    done, written = run(hub, "nightly.yml", "schedule", {}, WRITER)
    days.add(time.strftime("%Y%m%d", time.gmtime()))
    # It takes nothing from the pull request, which has built the same.
    assert (stages(done), written) == (OF_MORI, {"stores/nightly", "lmsysorg/nightly"})
    assert not [job for job in done.built if "publish" in job]
    names = [tag.rpartition("-") for tag in published(hub, "lmsysorg/nightly")]
    assert [name for name, _, day in names if day in days] == [f"debian724-{one}" for one in ARCHS]


def test_a_release_publishes_what_the_merge_built(hub):
    tag = re.search(r'ref = "(.*)"', (ROOT / "3rdparty/sglang/pin.toml").read_text())[1]
    secrets = {**WRITER, "WHEELS_TOKEN": TOKEN}
    done, written = run(hub, "release.yml", "push", {"ref": f"refs/tags/{tag}"}, secrets)
    assert stages(done) == set()
    assert written - {"stores/main"} == {"lmsysorg/transfer"}
    images = published(hub, "lmsysorg/transfer")
    assert [*images] == [f"debian724-{arch}" for arch in ARCHS]
    nightlies = published(hub, "lmsysorg/nightly").values()
    assert all(
        image["rootfs"] != other["rootfs"] for image in images.values() for other in nightlies
    )
    wheels = [name.rpartition("/")[2] for name in hub.github.files() if name.endswith(".whl")]
    pages = git(hub.index, "grep", "--no-color", "-h", "whl", "main")
    assert len(wheels) == 2 and all(wheel in pages for wheel in wheels)
