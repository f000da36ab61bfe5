import pytest

from pinwheel.graph.stage_groups import StageGroups
from support.planning import plan_of

BUILDER = "FROM base AS builder\nRUN make\n"


def group_of(readers, **spec):
    return StageGroups(plan_of(f"{BUILDER}FROM base AS app\n{readers}", **spec)).of("builder")


@pytest.mark.parametrize(
    ("readers", "paths"),
    [
        ("COPY --from=builder /out /opt", ("out",)),
        ("COPY --from=0 --link --chmod=700 ./out/../bin/ /opt", ("bin",)),
        ("ARG A=lib\nCOPY --from=builder /$A /lib-64 /lib.a/ /opt/", ("lib", "lib-64", "lib.a")),
        ("COPY --from=builder /dist/*.whl /opt/", ("dist/*.whl",)),
        ("COPY --from=builder /a /a\nFROM scratch\nCOPY --from=builder /a /b /", ("a", "b")),
    ],
)
def test_a_stage_that_is_only_copied_from_needs_only_those_paths(readers, paths):
    assert group_of(readers).copied_paths == paths


@pytest.mark.parametrize(
    "other",
    [
        "COPY --from=builder / /opt",
        "COPY --from=builder /out/bin /opt",
        "COPY --from=builder /out-1 /out/* /opt/",
        "COPY --from=builder /*.so /opt/",
        "COPY --from=builder /lib/*/a.so /opt/",
        "COPY --from=builder /lib/*.so /opt",
        "COPY --from=builder /lib/a* /lib/b* /opt/",
        "COPY --from=builder /$SET_BY_THE_BASE /opt/",
        'COPY --from=builder ["/a b", "/opt/"]',
        "COPY --from=builder --parents /lib /opt/",
        "COPY --from=builder --exclude=*.a /lib /opt/",
        "RUN --mount=from=builder,source=/lib,target=/m true",
        "RUN --mount=type=cache,from=builder,source=/lib,target=/m true",
        "FROM builder",
        "FROM builder AS child\nCOPY --from=builder /lib /opt",
    ],
)
def test_any_other_use_needs_the_whole_stage(other):
    assert group_of(f"COPY --from=builder /out /opt\n{other}").copied_paths == ()


@pytest.mark.parametrize(
    ("stage", "is_read"),
    [
        ("FROM Builder", True),
        ("FROM base\nCOPY --from=builder /a /", True),
        ("FROM base\nRUN --mount=type=bind,from=builder,target=/m true", True),
        ("FROM base\nRUN echo from=builder", False),
    ],
)
def test_a_stage_outside_the_plan_may_want_more(stage, is_read):
    group = group_of(f"COPY --from=builder /out /opt\n{stage}", targets=("app",))
    assert (group.copied_paths, group.has_other_readers) == (("out",), is_read)
