"""The passes of `pinwheel test` in the shared store."""

import socket

import pytest

from support.files import write
from support.team import empty


@pytest.fixture
def run(team, store, team_machine, tmp_path, nonce):
    """Tests on a runner with the cache of this name, and gives the one result."""
    text = f"FROM {team.busybox} AS app\nARG NOTE\nRUN --network=none echo {nonce}$NOTE > /note"
    write(team_machine.folder, {"Dockerfile": text})

    def run(runner, *flags, status=0):
        team_machine.env["PINWHEEL_CACHE"] = str(tmp_path / runner)
        flags = (f"--shared-store={store['shared_store']}", "--format=json", *flags)
        output = team_machine.pinwheel("test", "Dockerfile", *flags, status=status)
        (result,) = output.json["tests"]
        return result

    return run


def everything_in(team, store):
    repository = team.repository(store)
    return b"".join(repository.manifest(tag).data for tag in repository.tags())


def test_an_empty_runner_takes_the_teams_pass_and_pulls_nothing(run, team, store, nonce):
    test = ("--command=echo $WORD", f"--env=WORD=word-{nonce}")
    assert f"word-{nonce}" in run("reader", *test)["output"]
    assert not run("writer", *test, "--shared-store-write")["cached"]
    assert f"word-{nonce}".encode() not in everything_in(team, store)
    empty(team.one)
    found = run("new", *test)
    assert (found["passed"], found["cached"]) == (True, True)
    assert team.one.run("images", "--all", "--quiet") == ""
    assert not run("new", "--command=echo $WORD", "--env=WORD=other")["cached"]


def test_a_failure_takes_the_place_of_the_teams_pass(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        test = ("--network", f"--command=netstat -ltn | grep :{server.getsockname()[1]}")
        assert run("first", *test, "--shared-store-write")["passed"]
        assert run("reader", *test)["cached"]
    assert not run("reader", *test, "--force", status=1)["passed"]
    assert not run("reader", *test, status=1)["cached"]
    assert run("second", *test)["cached"]
    assert not run("second", *test, "--force", "--shared-store-write", status=1)["passed"]
    assert run("first", *test, "--shared-store-write")["cached"]
    assert not run("third", *test, status=1)["cached"]


def test_a_writer_shares_a_pass_that_the_store_never_had_or_has_lost(run, team, store):
    assert not run("first", "--command=true")["cached"]
    assert run("first", "--command=true", "--shared-store-write")["cached"]
    assert run("second", "--command=true")["cached"]
    repository = team.repository(store)
    (tag,) = (tag for tag in repository.tags() if "-test-" in tag)
    repository.delete_manifest(repository.digest(tag))
    assert run("first", "--command=true", "--shared-store-write")["cached"]
    assert run("third", "--command=true")["cached"]


def test_a_pass_in_an_image_with_a_private_arg_stays_here(run, team, store):
    assert run("first", "--command=true", "--build-arg=NOTE=x", "--shared-store-write")["passed"]
    assert not [tag for tag in team.repository(store).tags() if "-test-" in tag]
