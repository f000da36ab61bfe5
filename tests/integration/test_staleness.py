"""Ways in which a cache could hand back the wrong image, tried on real BuildKit."""

import json
import os
import subprocess
import tarfile
from io import BytesIO

import pytest

from pinwheel.cache.local import Store
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import contents, file_streams
from pinwheel.engine.client import stored_name
from pinwheel.errors import BuildError, InputError
from pinwheel.sources.context import contexts
from pinwheel.sources.pins.pin_file import load_pin
from support.building import plain_build
from support.drivers import ON_DRIVER, own_builder_only
from support.engines import BUSYBOX, ON_CLASSIC, PYTHON
from support.files import commit, replace, write


def pin(repo, head):
    return load_pin("lib/pin.toml", {"lib/pin.toml": f'repo="{repo}"\ncommit="{head}"'.encode()})


def tag_base(workspace, text, name):
    write(workspace.root, {"Dockerfile": text})
    workspace.engine.run("tag", stored_name(workspace.build().identity), name)


def test_other_bytes_with_the_same_size_and_mtime(workspace):
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nCOPY f /f"})
    for content in ("aaaa", "bbbb"):
        write(workspace.root, {"f": content})
        os.utime(workspace.root / "f", (1e9, 1e9))
        assert workspace.read(workspace.build(), "/f") == content


def test_an_edit_between_keying_and_building_is_stored_under_its_own_key(workspace, monkeypatch):
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nCOPY f /f", "f": "before"})
    snapshot = contexts.Contexts.copied_to

    def edit_first(*args):
        write(workspace.root, {"f": "after"})
        return snapshot(*args)

    with monkeypatch.context() as patch:
        patch.setattr(contexts.Contexts, "copied_to", edit_first)
        assert workspace.read(workspace.build(), "/f") == "after"
    write(workspace.root, {"f": "before"})
    assert workspace.read(workspace.build(), "/f") == "before"


def test_args_reach_the_children_of_a_stored_stage_as_in_a_plain_build(workspace, nonce):
    tag_base(workspace, f"FROM {BUSYBOX}\nENV FROM_BASE=b", f"localhost/{nonce}:1")
    text = f"""
        ARG GLOBAL="g 'x'"
        FROM localhost/{nonce}:1 AS parent
        ENV SHADOWED=env
        ARG GLOBAL GIVEN LINES
        ARG DERIVED=${{FROM_BASE}}-$GIVEN FROM_BASE=arg SHADOWED=arg HIDDEN=arg UNSET
        ENV HIDDEN=env
        RUN true
        FROM parent AS middle
        RUN true
        FROM middle
        RUN --network=none env | grep -Ev '^(OTEL_|TRACEPARENT)' | sort > /env
    """
    write(workspace.root, {"Dockerfile": text})
    args = {"GIVEN": '$HOME "q" \\', "LINES": "one\ntwo"}
    result = workspace.build(args=args)
    assert workspace.built == ["parent", "middle", "stage-2"]
    plain = plain_build(
        workspace.engine, workspace.root, *(f"--build-arg={k}={v}" for k, v in args.items())
    )
    assert workspace.files(result)["env"] == plain["env"]
    assert b'DERIVED=b-$HOME "q" \\\n' in plain["env"][-1]


def test_a_moved_base_tag_rebuilds_and_a_lost_one_does_not(workspace, nonce):
    name = f"localhost/{nonce}:1"
    for version in ("1", "2"):
        tag_base(workspace, f"FROM {BUSYBOX}\nRUN echo -n {version} > /v", name)
        write(workspace.root, {"Dockerfile": f"FROM {name}\nRUN --network=none cp /v /w"})
        assert workspace.read(workspace.build(), "/w") == version
    workspace.engine.run("rmi", name)
    workspace.build()
    assert workspace.built == []


def test_a_moved_stored_name_is_not_a_hit(workspace, nonce):
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo -n {nonce} > /v"})
    workspace.engine.run("tag", BUSYBOX, stored_name(workspace.build().identity))
    assert workspace.read(workspace.build(), "/v") == nonce


def test_an_open_stage_runs_again_only_on_request_and_then_rebuilds_its_dependents(
    workspace, nonce
):
    text = f"""
        FROM {BUSYBOX} AS packages
        RUN echo RAN packages && cat /proc/sys/kernel/random/uuid > /installed # {nonce}
        FROM packages AS app
        RUN --network=none echo RAN app && cp /installed /used
    """
    write(workspace.root, {"Dockerfile": text})
    first = workspace.read(workspace.build(), "/used")
    assert workspace.read(workspace.build(), "/used") == first
    second = workspace.read(workspace.build(refresh=("packages",)), "/used")
    assert (workspace.ran, second != first) == (["app", "packages"], True)
    assert workspace.read(workspace.build(), "/used") == second


@pytest.mark.parametrize(
    "change",
    ["chmod 600 /o/f", "chown 5 /o/f", "echo y > /o/etc/hosts", "ln -sf b /o/l", "mkdir /o/empty"],
)
def test_a_component_that_differs_in_any_way_but_time_rebuilds_its_consumer(workspace, change):
    text = f"""
        FROM {BUSYBOX} AS build
        RUN --network=none mkdir -p /o/etc && echo x | tee /o/f > /o/etc/hosts && ln -s a /o/l && CHANGE
        FROM scratch AS component
        COPY --from=build /o/ /
        FROM {BUSYBOX} AS app
        COPY --from=component / /c/
    """
    for step, built in (
        ("true", None),
        ("touch /o/f", ["component"]),
        (change, ["component", "app"]),
    ):
        write(workspace.root, {"Dockerfile": text.replace("CHANGE", step)})
        workspace.build()
        assert built in (None, workspace.built)


def test_a_pin_arrives_whole_and_a_damaged_copy_is_fetched_anew(workspace, tmp_path):
    lib = pin(tmp_path / "lib", commit(tmp_path / "lib", {"a": "good", ".dockerignore": "a"}))
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nCOPY --from=lib-src /a /one"})
    assert workspace.read(workspace.build(pins=(lib,)), "/one") == "good"
    (stored,) = workspace.settings.cache_dir.glob("store/*/content/*/a")
    stored.write_text("evil")
    replace(workspace.root / "Dockerfile", "/one", "/two")
    assert workspace.read(workspace.build(pins=(lib,)), "/two") == "good"


def test_a_damaged_record_is_a_miss(workspace, nonce):
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo -n {nonce} > /v"})
    built = workspace.build().identity
    records = list(workspace.settings.cache_dir.glob("store/*/stage/*.json"))
    assert records
    for record in records:
        replace(record, built, workspace.engine.image(BUSYBOX).id)
    assert workspace.read(workspace.build(), "/v") == nonce


def test_a_sealed_stage_has_no_network(workspace):
    write(
        workspace.root,
        {"Dockerfile": f"FROM {BUSYBOX}\nRUN --network=none ip route | grep default"},
    )
    with pytest.raises(BuildError, match="Dockerfile:2: stage stage-0 failed"):
        workspace.build()


def test_triggers_of_a_base_are_refused_until_declared_and_then_keyed(workspace, nonce):
    name = f"localhost/{nonce}:1"
    tag_base(workspace, f"FROM {BUSYBOX}\nONBUILD COPY f /f", name)
    write(workspace.root, {"Dockerfile": f"FROM {name}\nRUN cp /f /g", "f": "1"})
    with pytest.raises(InputError, match="ONBUILD COPY f /f"):
        workspace.build()
    for content in "12":
        write(workspace.root, {"f": content})
        assert workspace.read(workspace.build(onbuild_images=(name,)), "/g") == content


def test_triggers_of_a_stage_fire_once(workspace):
    text = f"""
        FROM {BUSYBOX} AS parent
        RUN true
        ONBUILD ARG WORD
        ONBUILD RUN echo $WORD >> /log
        FROM parent AS child
        FROM child
        RUN echo end >> /log
    """
    write(workspace.root, {"Dockerfile": text})
    assert workspace.read(workspace.build(args={"WORD": "hi"}), "/log") == "hi\nend\n"


def test_named_contexts_and_the_dockerfiles_own_ignore_file(workspace):
    files = {
        "Dockerfile": "FROM base\nCOPY . /main\nCOPY --from=extra x /x",
        "Dockerfile.dockerignore": "secret\nextra\nDockerfile*",
        ".dockerignore": "kept",
        "kept": "k",
        "secret": "s",
        "extra/x": "1",
        "extra/unread": "",
    }
    write(workspace.root, files)
    contexts = {"base": Ref("image", BUSYBOX), "extra": Ref("folder", "extra")}
    found = workspace.files(workspace.build(contexts=contexts))
    assert sorted(n for n in found if n.startswith("main/")) == ["main/.dockerignore", "main/kept"]
    write(workspace.root, {"extra/unread": "changed", "secret": "changed"})
    workspace.build(contexts=contexts)
    assert workspace.built == []
    write(workspace.root, {"extra/x": "2"})
    assert workspace.read(workspace.build(contexts=contexts), "/x") == "2"


def test_a_joined_line_longer_than_buildkit_allows(workspace):
    words = " \\\n".join(f"word{index}" for index in range(9000))
    write(workspace.root, {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo {words} | wc -w > /n"})
    assert workspace.read(workspace.build(), "/n") == "9000\n"


def test_the_callers_environment_does_not_reach_a_build(workspace, monkeypatch, nonce):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    text = f"FROM {BUSYBOX}\nARG SOURCE_DATE_EPOCH\nRUN echo -n {nonce}$SOURCE_DATE_EPOCH > /v"
    write(workspace.root, {"Dockerfile": text})
    assert workspace.read(workspace.build(), "/v") == nonce


def test_two_sources_behind_one_linked_folder_both_arrive(workspace, nonce):
    text = "FROM scratch\nCOPY link/a /\nCOPY link/b* /"
    write(workspace.root, {"Dockerfile": text, "real/a": nonce, "real/b": nonce})
    (workspace.root / "link").symlink_to("real")
    assert set(workspace.files(workspace.build())) == {"a", "b"}


@pytest.mark.parametrize("more", ["", "ENV A=1"], ids=["from its stream", "as an image"])
def test_a_component_is_hashed_as_it_is_built(workspace, tmp_path, monkeypatch, nonce, more):
    script = (
        f"mkdir -p /o/a/b /o/a-b /o/empty && cd /o && echo {nonce} > a/f && ln a/f a-b/hard && ln -s a/f l"
        f" && mkfifo pipe && mknod null c 1 3 && chown 5:6 a && chmod 4711 a/f && echo > {'n' * 120}"
    )
    text = f"FROM {BUSYBOX} AS b\nRUN --network=none {script}\nFROM scratch AS part\n"
    text += f"COPY --from=b /o/ /\n{more}\nFROM scratch AS app\nCOPY --from=part /a /"
    write(workspace.root, {"Dockerfile": text})
    archives, archive_hash = [], contents.archive_hash

    def keeping(archive):
        archives.append(archive.read_bytes())
        return archive_hash(archive)

    monkeypatch.setattr(contents, "archive_hash", keeping)
    workspace.build("app")
    image = workspace.build("part").identity
    wanted = contents.files_hash(workspace.engine, stored_name(image), tmp_path)
    assert Store(workspace.settings.cache_dir).get("files", image)["hash"] == wanted

    assert len(archives) == (bool(more) and not (ON_CLASSIC or ON_DRIVER))
    for whole in archives:
        for size in (*range(0, len(whole), 256), len(whole)):
            (tmp_path / "cut").write_bytes(whole[:size])
            assert archive_hash(tmp_path / "cut") == (wanted if size == len(whole) else None), size
        for size in range(512, len(whole), 256):
            with (
                pytest.raises(tarfile.TarError),
                tarfile.open(None, "r|", BytesIO(whole[:size])) as tar,
            ):
                list(file_streams.entries_of(tar))


@own_builder_only("gives its results as layers, which hold no such attribute")
def test_an_attribute_that_a_consumer_can_see_rebuilds_it(workspace):
    text = f"""
        FROM {PYTHON} AS build
        ARG VALUE
        RUN --network=none --mount=source=set.py,target=/set.py touch /f && python3 /set.py
        FROM scratch AS component
        COPY --from=build /f /
        FROM {PYTHON}
        RUN --network=none --mount=from=component,target=/c \\
            python3 -c "import os; print([os.getxattr('/c/f', n) for n in os.listxattr('/c/f')])" > /seen
    """
    script = "import os; os.setxattr('/f', 'user.x', os.environb[b'VALUE'])"
    write(workspace.root, {"Dockerfile": text, "set.py": script})
    seen = [workspace.read(workspace.build(args={"VALUE": value}), "/seen") for value in "12"]
    assert seen == ["[b'1']\n", "[b'2']\n"]


def test_a_declared_proxy_arg_is_an_input_wherever_it_comes_from(workspace, tmp_path, monkeypatch):
    text = f"FROM {BUSYBOX}\nARG NO_PROXY\nRUN --network=none echo -n $NO_PROXY > /v"
    write(workspace.root, {"Dockerfile": text})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for value in ("one", "two"):
        config = {"proxies": {"default": {"noProxy": value}}}
        write(tmp_path, {"docker/config.json": json.dumps(config)})
        assert workspace.read(workspace.build(), "/v") == value
    assert workspace.read(workspace.build(args={"NO_PROXY": "given"}), "/v") == "given"


@pytest.mark.parametrize(
    "pattern", ["[q-]", "[-q]", "[p-q-r]", "*[q-]", "a*[q-]", r"[q\-]", "[^p-r]"]
)
def test_a_class_in_an_ignore_file_is_refused_if_buildkit_refuses_it(workspace, pattern):
    write(
        workspace.root, {"Dockerfile": "FROM scratch\nCOPY . /", ".dockerignore": pattern, "f": ""}
    )
    try:
        expected = plain_build(workspace.engine, workspace.root)
    except subprocess.CalledProcessError:
        with pytest.raises(InputError, match=r"dockerignore:1: Docker refuses"):
            workspace.build()
    else:
        assert workspace.files(workspace.build()) == expected


def test_the_mode_and_owner_of_a_mounted_root_count(workspace, nonce):
    text = f"""
        FROM {BUSYBOX} AS owned
        ARG OWNER
        RUN : {nonce}; chown $OWNER /
        FROM owned AS tree
        ARG MODE
        RUN --network=none chmod $MODE /
        FROM {BUSYBOX}
        RUN --network=none --mount=from=tree,target=/m stat -c '%a %u' /m > /seen
    """
    write(workspace.root, {"Dockerfile": text})
    for mode, owner in (("700", "1"), ("711", "1"), ("711", "2")):
        image = workspace.build(args={"MODE": mode, "OWNER": owner})
        # Under Docker too, the classic store forgets the root's owner at the next step.
        assert workspace.read(image, "/seen") == f"{mode} {0 if ON_CLASSIC else owner}\n"


def test_an_edit_between_two_stages_puts_no_two_versions_in_an_image(workspace, monkeypatch, nonce):
    text = f"FROM scratch AS s\nCOPY f /\nFROM {BUSYBOX}\nCOPY --from=s /f /one\nCOPY f /two"
    write(workspace.root, {"Dockerfile": text, "f": nonce})
    snapshot = contexts.Contexts.copied_to

    def edit_afterwards(*args):
        copy = snapshot(*args)
        write(workspace.root, {"f": "edited"})
        return copy

    monkeypatch.setattr(contexts.Contexts, "copied_to", edit_afterwards)
    with pytest.raises(BuildError, match="Dockerfile:3: f was edited during the build"):
        workspace.build()
    files = workspace.files(workspace.build())
    assert files["one"][-1] == files["two"][-1] == b"edited"


def test_a_new_mode_of_a_folder_reaches_the_image(workspace, nonce):
    write(workspace.root, {"Dockerfile": "FROM scratch\nCOPY d /d", "d/e/f": nonce})
    for mode in (0o755, 0o700):
        (workspace.root / "d/e").chmod(mode)
        assert workspace.files(workspace.build())["d/e"][1] == mode
