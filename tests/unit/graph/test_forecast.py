"""The expected time, disk and pull of a change."""

from pinwheel.graph.causes import impact
from pinwheel.graph.forecast import Cost, forecast
from pinwheel.graph.stage_groups import StageGroups
from support.planning import facts_of, plan_of

TEXT = """
    FROM base AS toolchain
    ARG TOOLS
    RUN install
    FROM toolchain AS slow-build
    ARG SLOW
    RUN --network=none compile slow
    FROM scratch AS slow
    COPY --from=slow-build /out /
    FROM toolchain AS quick-build
    ARG QUICK
    RUN --network=none compile quick
    FROM scratch AS quick
    COPY --from=quick-build /out /
    FROM toolchain AS app
    COPY --link --from=slow / /
    COPY --link --from=quick / /
"""
COSTS = {
    "toolchain": Cost(100, 5000, 2000),
    "slow": Cost(60, 300, 100),
    "quick": Cost(5, 30, 10),
    "app": Cost(2, 330, 110),
}


def expected(text=TEXT, costs=COSTS, **args):
    changes = impact(facts_of(text), facts_of(text, args))
    return forecast(StageGroups(plan_of(text, args)).closure(["app"]), ["app"], changes, costs)


def test_components_side_by_side_take_the_time_of_the_slowest():
    found = expected(SLOW="1", QUICK="1")
    assert (found.seconds, found.path, found.disk_bytes) == (62, ["slow", "app"], 660)


def test_a_user_pulls_a_linked_component_alone_and_otherwise_all_above_the_base():
    assert expected(QUICK="1").pull_bytes == 10
    assert expected(TEXT.replace("--link ", ""), QUICK="1").pull_bytes == 110
    assert expected(TOOLS="1").pull_bytes == 2110


def test_what_was_never_built_is_counted_and_not_guessed():
    found = expected(costs={"app": COSTS["app"]}, SLOW="1")
    assert (found.seconds, found.unknown, found.pull_bytes) == (2, 1, None)
    assert expected(costs={}, SLOW="1").seconds is None
