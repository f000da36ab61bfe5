"""The library's `Settings`, from the options of `[pinwheel]`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from pants.base.build_root import BuildRoot
from pants.engine.internals.session import RunId
from pants.engine.rules import Rule, collect_rules, rule

from pinwheel import disk
from pinwheel.settings.build import Settings
from pinwheel.workspace.image_names import nightly_date
from pinwheel_pants import bridge
from pinwheel_pants.requests import Today, TodayRequest
from pinwheel_pants.subsystems import Pinwheel, values_of


@rule
async def look_at_the_date(_: TodayRequest, _run: RunId) -> Today:
    """Reads the date in each run, since pantsd would keep a plan past midnight."""
    return Today(nightly_date("today"))


@rule
async def read_settings(options: Pinwheel, root: BuildRoot) -> Settings:
    given = values_of(options, Settings)
    env = await bridge.environment(["PINWHEEL_CACHE", "XDG_CACHE_HOME"])
    folder = os.path.expanduser(given.cache_dir)
    is_today = given.nightly == "today"
    return values_of(
        options,
        Settings,
        cache_dir=Path(root.path, folder) if folder else disk.default_cache(env),
        nightly=(await bridge.today()).date if is_today else nightly_date(given.nightly),
    )


def rules() -> Iterable[Rule]:
    return collect_rules()
