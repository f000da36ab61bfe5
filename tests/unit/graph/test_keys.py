"""What changes a plan key, and what must not."""

import pytest

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.render import render
from pinwheel.graph.stage_groups import StageGroups
from support.files import write
from support.planning import changed, keys_of, plan_of

TEXT = """\
ARG BASE=debian:13
ARG GLOBAL=1
FROM ${BASE} AS tools
ARG INHERITED=1
RUN install \\
    tools
FROM tools AS build
ARG GLOBAL
COPY src /src
RUN <<EOF
make
EOF
FROM debian:13 AS other
RUN other
FROM scratch AS final
COPY --from=build /out /
"""


@pytest.fixture
def context(tmp_path):
    return write(tmp_path / "one", {"src/a.c": "a", "unread": "u"})


def test_a_key_is_the_same_on_every_machine_and_in_every_release(context):
    (context / "src").chmod(0o755)
    (context / "src/a.c").chmod(0o644)
    key = keys_of(TEXT, context=context, platform="linux/amd64")["final"]
    assert key == "cdfda7269fdb9851b8126259c40f45cbdf3bd1d5146add0c3b2a88b4b0cfde84"


@pytest.mark.parametrize(
    ("args", "stages"),
    [
        ({"BASE": "debian:14"}, {"tools", "build", "final"}),
        ({"INHERITED": "2"}, {"tools", "build", "final"}),
        ({"GLOBAL": "2"}, {"build", "final"}),
        ({"GLOBAL": ""}, {"build", "final"}),
        ({"GLOBAL": "1", "INHERITED": "1", "BASE": "debian:13"}, set()),
        ({"UNDECLARED": "1", "HTTP_PROXY": "http://proxy", "no_proxy": "a"}, set()),
        ({"SOURCE_DATE_EPOCH": "1"}, {"tools", "build", "other", "final"}),
        ({"BUILDKIT_SANDBOX_HOSTNAME": "h"}, {"tools", "build", "other", "final"}),
    ],
)
def test_a_build_arg_changes_the_stages_that_it_reaches(args, stages):
    assert changed(keys_of(TEXT), keys_of(TEXT, args)) == stages


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RUN install", "# a comment\n\n  run   install"),
        ("    tools\n", "# don't\n\n    tools\n"),
        ("COPY src /src", "COPY\tsrc    /src"),
        ("--from=build", "--from=BUILD"),
        ("--from=build", "--from=1"),
        ("FROM tools", "FROM Tools"),
        ("INHERITED=1", 'INHERITED="1"'),
        ("ARG BASE", "\ufeffARG BASE"),
        ("/out /\n", "/out /"),
        ("FROM scratch", "FROM alpine AS unneeded\nRUN x\nFROM scratch"),
    ],
)
def test_spelling_changes_no_key(old, new):
    before, after = keys_of(TEXT), keys_of(TEXT.replace(old, new).encode())
    assert {name: after[name] for name in before} == before


def test_renaming_a_stage_changes_no_key():
    assert keys_of(TEXT.replace("build", "compile"))["final"] == keys_of(TEXT)["final"]


def test_crlf_changes_only_a_heredoc_whose_script_then_holds_it():
    assert changed(keys_of(TEXT), keys_of(TEXT.replace("\n", "\r\n").encode())) == {
        "build",
        "final",
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("make\n", "# note\nmake\n"),
        ("make\n", "\nmake\n"),
        ("<<EOF", "<<'EOF'"),
        ("/src\n", "/src/\n"),
    ],
)
def test_what_only_looks_like_spelling_changes_the_key(old, new):
    assert changed(keys_of(TEXT), keys_of(TEXT.replace(old, new))) == {"build", "final"}


def test_files_count_by_path_mode_and_content_but_not_by_time_or_place(context, tmp_path):
    before = keys_of(TEXT, context=context)
    assert keys_of(TEXT, context=write(tmp_path / "two", {"src/a.c": "a"})) == before
    seen = [before["final"]]
    for change in (
        lambda: write(context, {"src/a.c": "b"}),
        lambda: (context / "src/a.c").chmod(0o600),
        lambda: (context / "src/a.c").rename(context / "src/b.c"),
        lambda: (context / "src/empty").mkdir(),
        lambda: (context / "src/empty").chmod(0o700),
    ):
        change()
        after = keys_of(TEXT, context=context)
        assert changed(before, after) == {"build", "final"}
        assert after["final"] not in seen
        seen.append(after["final"])


def test_a_declared_proxy_arg_is_an_arg_like_any_other():
    text = "FROM a\nARG HTTP_PROXY\nRUN x"
    assert keys_of(text) != keys_of(text, {"HTTP_PROXY": "p"})


def test_an_unset_arg_differs_from_an_empty_one():
    assert keys_of("FROM a\nARG A\nRUN x") != keys_of("FROM a\nARG A\nRUN x", {"A": ""})


def test_platform_args_select_stages():
    text = "FROM a AS for-amd64\nFROM b AS for-arm64\nFROM for-$TARGETARCH AS end"
    assert list(keys_of(text, targets=("end",), platform="linux/arm64")) == ["for-arm64", "end"]
    assert keys_of("FROM a", platform="linux/arm64") != keys_of("FROM a", platform="linux/amd64")


def test_targetstage_makes_a_node_for_each_target():
    text = "FROM a AS base\nARG TARGETSTAGE\nFROM base AS x\nFROM base AS y"
    keys = keys_of(text, targets=("x", "y"))
    assert keys["base/x"] != keys["base/y"]


def test_a_repeated_stage_name_means_the_nearest_earlier_one_to_from():
    plan = plan_of("FROM a AS x\nFROM x AS x\nFROM x AS end")
    assert {name: node.dependencies for name, node in plan.nodes.items()} == {
        "stage-0": [],
        "x": ["stage-0"],
        "end": ["x"],
    }


@pytest.mark.parametrize(
    ("mount", "dependencies", "reads_context"),
    [
        ("target=/c", [], True),
        ("type=bind,src=src,dst=/c", [], True),
        ('"type=bind","FROM=Lib",target=/c', ["lib"], False),
        ("type=cache,from=lib,source=/x,target=/c", ["lib"], False),
        ("type=cache,target=/c", [], False),
        ("type=tmpfs,target=/c", [], False),
        ("type=secret,id=token", [], False),
        ("type=ssh", [], False),
    ],
)
def test_mounts(mount, dependencies, reads_context):
    node = plan_of(f"FROM a AS lib\nFROM a AS end\nRUN --mount={mount} x").nodes["end"]
    assert (node.dependencies, bool(node.stage.files), node.stage.notes) == (
        dependencies,
        reads_context,
        (),
    )


@pytest.mark.parametrize(
    ("step", "is_open"),
    [
        ("RUN x", True),
        ("RUN --network=host x", True),
        ("RUN --network=none x", False),
        ("ADD https://h/x.tgz /", True),
        ("ADD --checksum=sha256:00 https://h/x.tgz /", False),
        ("ADD https://h/x.git#main /", True),
        (f"ADD git@h:x.git#{'a' * 40}:sub /", False),
        (f"ADD https://h/page#{'a' * 40} /", True),
    ],
)
def test_a_stage_is_open_if_anything_in_it_can_reach_the_network_unchecked(step, is_open):
    stage = plan_of(f"FROM a AS s\n{step}").nodes["s"].stage
    assert (stage.is_open, stage.files) == (is_open, ())


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("FROM a\nCOPY $DIR /x", "Dockerfile:2: $DIR may depend on the base image's ENV"),
        ("FROM a\nARG D=${DIR:-src}\nCOPY $D /x", "Dockerfile:3: $D may depend"),
        ("FROM a\nRUN --mount=source=$DIR,target=/x y", "may depend on the base image's ENV"),
        ("FROM a AS p\nARG D=src\nFROM p\nCOPY $D /x", "Dockerfile:4: $D may depend"),
        ("FROM a\nRUN --future=1 x", "--future=1 is not a flag that Pinwheel knows"),
        ("FROM a\nRUN --mount=type=future,target=/x y", "is not a flag that Pinwheel knows"),
        ("FROM --future a", "--future is not a flag"),
        ("FROM node:onbuild", "the ONBUILD triggers of node:onbuild are unknown"),
        ("# syntax=acme/magic\nFROM a", "acme/magic is not a frontend that Pinwheel knows"),
        ("#!/bin/run\n// syntax=acme/magic\nsteps: [a]", "acme/magic is not a frontend"),
    ],
)
def test_what_cannot_be_known_widens_the_key_and_says_so(text, note, context):
    before = keys_of(text, context=context)
    write(context, {"unread": "changed"})
    assert keys_of(text, context=context) != before
    assert note in list(plan_of(text).nodes.values())[-1].stage.notes[0]


def test_an_unknown_frontend_is_keyed_by_comments_and_undeclared_args():
    text = "# syntax=acme/magic\nFROM a"
    assert (
        len(
            {
                keys_of(t, a)["stage-0"]
                for t, a in [(text, {}), (text + "\n# c", {}), (text, {"A": "1"})]
            }
        )
        == 3
    )


def test_an_unknown_flag_needs_the_stage_that_it_names():
    assert plan_of("FROM a AS lib\nFROM a AS end\nRUN --future=lib x").nodes[
        "end"
    ].dependencies == ["lib"]


@pytest.mark.parametrize(
    "text",
    [
        "FROM a\nENV D=src\nCOPY $D /x",
        "ARG D=src\nFROM scratch AS p\nARG D\nFROM p\nCOPY ${D}/ /x",
        "FROM a AS p\nENV D=src\nARG D=unread\nFROM p\nCOPY $D /x",
        "FROM scratch\nCOPY ${D:-src} /x",
        "FROM a AS p\nONBUILD COPY src /x\nFROM p",
        "# syntax=docker/dockerfile:1.7-labs\nFROM a\nCOPY src /x",
        "FROM a\nENV D=src\nENV D=unread E=$D\nCOPY $E /x",
    ],
)
def test_what_can_be_known_is_exact(text, context):
    before = keys_of(text, context=context)
    write(context, {"unread": "changed"})
    assert keys_of(text, context=context) == before
    write(context, {"src/a.c": "changed"})
    assert keys_of(text, context=context) != before


def test_a_named_context_replaces_a_stage_or_an_image():
    text = (
        "FROM a AS lib\nRUN slow\nFROM docker.io/library/alpine:latest AS end\nCOPY --from=lib / /"
    )
    contexts = {"lib": Ref("image", "prebuilt"), "alpine": Ref("image", "mine")}
    plan = plan_of(text, contexts=contexts, targets=("end",))
    assert [ref.name for node in plan.nodes.values() for ref in node.inputs] == ["mine", "prebuilt"]


def test_a_shift_is_not_a_heredoc():
    assert len(plan_of("FROM a AS s\nRUN echo $((1 << 2))\nRUN b").nodes["s"].stage.steps) == 2


def test_a_long_chain_needs_no_recursion():
    text = "FROM a AS s0\n" + "".join(f"FROM s{n} AS s{n + 1}\nARG A{n}=1\n" for n in range(3000))
    assert len(set(keys_of(text).values())) == 3001


def last_stage(text, args=None, **spec):
    return list(plan_of(text, args, **spec).nodes.values())[-1].stage


@pytest.mark.parametrize(
    ("disputed", "plain"),
    [
        ("FROM a\nARG A=1 B=$A", "FROM a\nARG A=1\nARG B=$A"),
        ("FROM a\nARG A=1 A=2 B=$A", "FROM a\nARG A=1\nARG A=2 B=$A"),
        ("ARG A=1\nARG A\nFROM a\nARG A", "ARG A=1\nFROM a\nARG A"),
        ("ARG TARGETOS\nFROM a\nARG TARGETOS", "FROM a\nARG TARGETOS"),
        ("ARG A\nARG B=${A-d}\nFROM a\nARG B", "ARG B=${A-d}\nFROM a\nARG B"),
        ("FROM a AS s\nARG TARGETSTAGE", "FROM a AS s\nARG TARGETSTAGE=s"),
        ("ARG A\nFROM a${A+2}", "FROM a${A+2}"),
        ("ARG A\nFROM --platform=linux/arm${A+64} a", "FROM --platform=linux/arm${A+64} a"),
    ],
)
def test_what_only_older_buildkit_tells_apart_has_two_keys(disputed, plain):
    stage, other = last_stage(disputed), last_stage(plain)
    assert [step.text for step in stage.steps] == [step.text for step in other.steps]
    assert keys_of(disputed) != keys_of(plain)
    assert keys_of(disputed) == keys_of(f"# a comment\n{disputed}")
    assert "older BuildKit" in stage.notes[0]
    assert not stage.files


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("FROM a\nARG A=1 B=$C", "FROM a\nARG A=1\nARG B=$C"),
        ("ARG A\nFROM a\nARG A", "FROM a\nARG A"),
        ("ARG TARGETOS\nFROM a-$TARGETOS", "FROM a-linux"),  # Older BuildKit can't build it.
    ],
)
def test_what_every_buildkit_reads_alike_has_one_key(text, same):
    assert (keys_of(text), last_stage(text).notes) == (keys_of(same), ())


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("FROM a\nARG P=old\nARG P=new R=$P\nCOPY $R /", ["new", "old"]),
        ("FROM scratch AS p\nARG P=new R=$P\nENV E=x$R\nFROM p\nCOPY $E /", ["xnew", "x"]),
        (
            "ARG TARGETOS\nFROM scratch\nARG TARGETOS\nRUN --mount=src=b/$TARGETOS x",
            ["b/linux", "b/"],
        ),
    ],
)
def test_the_paths_of_both_readings_are_keyed(text, paths):
    assert [read.path for read in last_stage(text).files] == paths


@pytest.mark.parametrize(
    "text",
    [
        "FROM a\nARG $NAME=1",
        'FROM a\nCOPY ["src", "/x"] # why',
        "# escape=`\nFROM a\nRUN --mount=source=s\\rc,target=/x y",
        "# check=skip=all\n# escape=`\nFROM a",
        "ARG A\nFROM a AS s\nFROM a AS s2\nFROM s${A+2}",
        "FROM a AS replaced\nONBUILD COPY src /x\nFROM replaced",
    ],
)
def test_a_deep_difference_between_releases_keys_everything(text, context):
    def key(text, args=None):
        contexts = {"replaced": Ref("image", "b"), "named": Ref("folder", "src")}
        assert last_stage(text, contexts=contexts).inputs[0].kind != "folder"
        return list(keys_of(text, args, context, contexts=contexts).values())[-1]

    seen = {key(text), key(f"{text}\n# more"), key(text, {"UNDECLARED": "1"})}
    write(context, {"unread": "changed"})
    assert len({*seen, key(text)}) == 4


@pytest.mark.parametrize(
    ("trigger", "steps"),
    [
        ("ARG A=x` y", ["ARG A=x", "ARG y"]),
        ("ARG A=x\\ y", ["ARG A='x\\ y'"]),
        ("ARG A=$B\\ y", ["ARG A=$B\\` y"]),
    ],
)
def test_a_trigger_is_cut_up_by_the_backslash_and_expanded_by_the_backtick(trigger, steps):
    nodes = plan_of(f"# escape=`\nFROM a AS p\nONBUILD {trigger}\nFROM p AS c").nodes
    assert [step.text for step in nodes["p"].stage.steps] == [f"ONBUILD {trigger}"]
    assert [step.text for step in nodes["c"].stage.steps] == steps


def test_a_blank_in_a_flag_is_spelt_so_that_every_buildkit_reads_it():
    (step,) = last_stage('# escape=`\nFROM a\nRUN --mount="src=a b" x').steps
    assert step.text == 'RUN --mount=src=a" "b x'


@pytest.mark.parametrize(
    ("step", "read"),
    [
        ("COPY --exclude=*.md --exclude=!a.md d /", ("d", "wildcard", ("*.md", "!a.md"))),
        ("COPY --exclude=é d /", ("d", "wildcard", ())),
        ("COPY --parents a/./b /", ("a/./b", "parents", ())),
        ("COPY --parents=false a/b /", ("a/b", "wildcard", ())),
        ("ADD me@not_a_host:x /", ("me@not_a_host:x", "wildcard", ())),
    ],
)
def test_what_a_copy_reads(step, read):
    assert [(r.path, r.match, r.exclude) for r in last_stage(f"FROM a\n{step}").files] == [read]


@pytest.mark.parametrize(
    ("step", "is_recent"),
    [("RUN << E\nx\nE", True), ("RUN <<-E\n\t#!/bin/x\nE", True), ("RUN <<-E\n\tx\nE", False)],
)
def test_some_heredocs_need_a_recent_frontend(step, is_recent):
    assert last_stage(f"FROM a\n{step}").needs_frontend == is_recent


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("FROM --platform=linux/amd64 a", 1),
        ("FROM --platform=linux/amd64 a\nCOPY --from=b /x /", 2),
        ("FROM --platform=linux/amd64 scratch", 2),
    ],
)
def test_a_fixed_platform_holds_only_for_the_base_image(text, count):
    keys = {keys_of(text, platform=f"linux/{arch}")["stage-0"] for arch in ("amd64", "arm64")}
    assert len(keys) == count


def test_a_value_of_several_lines_reaches_only_its_own_arg():
    plan = plan_of("FROM scratch AS s\nARG UNSET\nARG A", {"A": "one\nt w o"})
    rendered = render(StageGroups(plan).of("s"), {})
    assert rendered.build_args == {"PINWHEEL_0": "\n"}
    assert rendered.lines[-3:] == ["FROM scratch AS s", "ARG A", "ARG A=one${A}'t w o'"]
