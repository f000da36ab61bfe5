import pytest

from pinwheel.engine.render import render
from pinwheel.graph.stage_groups import StageGroups
from support.planning import keys_of, plan_of

GROUPS = StageGroups(
    plan_of("""
        FROM base AS packages
        RUN apt-get install cc
        FROM packages AS configured
        ENV CC=cc
        FROM configured AS build
        RUN --network=none make
        FROM scratch AS component
        COPY --from=build /out /
        FROM component AS chosen
        FROM packages AS tool
        RUN --network=none make tool
        FROM packages AS downloaded
        RUN curl
        FROM scratch AS gathered
        COPY --from=downloaded /x /
        FROM configured AS image
        COPY --from=chosen / /
        COPY --from=tool /tool /
    """)
)


def shape(name):
    group = GROUPS.of(name)
    return [node.name for node in group.nodes], {
        ref.name: how for ref, how in group.dependencies.items()
    }


def test_a_sealed_compile_folds_into_the_component_that_gathers_its_files():
    assert shape("component") == (["configured", "build", "component"], {"packages": False})


def test_what_is_copied_counts_by_its_files_even_through_an_alias():
    folded, dependencies = shape("image")
    assert folded == ["configured", "chosen", "image"]
    assert dependencies == {"packages": False, "component": True, "tool": True}


def test_a_collector_does_not_hash_the_whole_open_stage_that_it_reads():
    assert shape("gathered") == (["gathered"], {"downloaded": False})


def test_groups_come_after_their_needs():
    roots = [group.root.name for group in GROUPS.closure(["image"])]
    assert roots == ["packages", "component", "tool", "image"]


@pytest.mark.parametrize(
    ("command", "mount", "folds"),
    [
        ("chmod 700 /", "target=/m", True),
        ("cd / && chown -R app .", "source=/,target=/m", True),
        ('["chgrp", "1", "/"]', "target=/m", True),
        ("tar -C / -xf root.tar", "target=/m", True),
        ("cp -a /overlay/. /", "target=/m", True),
        ("chmod 700 /", "source=/out,target=/m", False),
        ("chmod 700 /out && ls /", "target=/m", False),
        ("--network=none sh script", "target=/m", True),
        ("--network=none sh script", "source=/out,target=/m", False),
    ],
)
def test_a_stage_that_changes_its_root_folds_where_that_is_mounted(command, mount, folds):
    text = f"FROM base AS tree\nRUN {command}\nFROM base AS app\nRUN --mount=from=tree,{mount} ls"
    assert len(StageGroups(plan_of(text)).of("app").nodes) == 1 + folds


def test_checks_that_fail_a_build_are_keyed_and_not_run_on_the_rendered_file():
    text, strict = "FROM scratch AS app\nENV a b", "# check=skip=JSONArgsRecommended;error=true"
    assert keys_of(f"# check=skip=all\n{text}") == keys_of(text) != keys_of(f"{strict}\n{text}")
    assert "check" not in render(StageGroups(plan_of(f"{strict}\n{text}")).of("app"), {}).text


TWO_COLLECTORS = """
    FROM base AS keys
    RUN --network=none make keys
    FROM keys AS configured
    ENV A=1
    FROM scratch AS public
    COPY --from=configured /public /
    FROM scratch AS signed
    COPY --from=configured /signed /
"""


@pytest.mark.parametrize(
    ("images", "args", "is_stored"),
    [
        ("FROM base\nCOPY --from=public / /\nCOPY --from=signed / /", {}, True),
        ("FROM base\nCOPY --from=public / /\nFROM base\nCOPY --from=signed / /", {}, False),
        ("FROM keys\nCOPY --from=public / /", {}, True),
        ("FROM keys\nCOPY --from=public / /", {"SOURCE_DATE_EPOCH": "1"}, False),
    ],
)
def test_a_sealed_run_is_stored_if_two_groups_of_one_image_would_each_run_it(
    images, args, is_stored
):
    group = StageGroups(plan_of(TWO_COLLECTORS + images, args)).of("public")
    assert [node.name for node in group.nodes] == ["keys", "configured", "public"][is_stored:]


@pytest.mark.parametrize(
    ("step", "folds"),
    [
        ("RUN setfattr -n user.a -v 1 /out/f", True),
        ("RUN attr -qs a -V 1 /out/f", True),
        ("RUN xattr -w user.a 1 /out/f", True),
        ("RUN python3 -c \"import os; os.setxattr('/out/f', 'user.a', b'1')\"", True),
        ("COPY <<EOF /set.sh\nsetfattr -n user.a -v 1 /out/f\nEOF", True),
        ("RUN ./set.sh # setfattr", True),
        ("RUN apt-get install -y attr && tar --no-xattrs -xf a.tar && getfattr -d /out/f", False),
        ('LABEL note="no setfattr"', False),
    ],
)
def test_a_stage_that_sets_an_attribute_folds_with_all_that_is_made_from_it(step, folds):
    text = "FROM base AS packages\nRUN apt-get install cc\n"
    text += f"FROM packages AS set\nRUN make\n{step}\n"
    text += "FROM set AS later\nRUN curl\nFROM packages AS image\nCOPY --from=later /out /out"
    stored = [group.root.name for group in StageGroups(plan_of(text)).closure(["image"])]
    assert stored == (["packages", "image"] if folds else ["packages", "set", "later", "image"])
