"""The backend's options, which are made from the library's settings."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import Any, Callable, TypeVar

from pants.option import option_types
from pants.option.option_types import ArgsListOption, SkipOption
from pants.option.subsystem import Subsystem

from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import Group, Setting, SettingGroup, settings_in
from pinwheel.settings.verbs import LintSettings, PublishSettings, TestSettings

_S = TypeVar("_S", bound=type)
_OPTION_TYPES: dict[type, Any] = {
    bool: option_types.BoolOption,
    str: option_types.StrOption,
    int: option_types.IntOption,
    float: option_types.FloatOption,
    tuple: option_types.StrListOption,
    dict: option_types.DictOption,
}


def with_options(group: type[SettingGroup]) -> Callable[[_S], _S]:
    """Gives a subsystem an option for each setting of the group."""

    def decorate(subsystem: _S) -> _S:
        for name, setting in settings_in(group).items():
            if setting.in_pants:
                option = _option(setting)
                option.__set_name__(subsystem, name)
                setattr(subsystem, name, option)
        return subsystem

    return decorate


def _option(setting: Setting) -> Any:
    default, common = setting.default, {"help": setting.help, "advanced": setting.is_advanced}
    if setting.name == "args":
        return ArgsListOption(example="-k test_import -x", passthrough=True)
    kind: Any = _OPTION_TYPES.get(type(default), option_types.StrOption)
    if setting.choices:
        kind = option_types.EnumOption
        choices: Any = Enum(setting.name, [(one, one) for one in setting.choices])  # type: ignore[misc]
        default = choices(default)
    elif isinstance(default, Path):  # It depends on the environment of each run.
        default = ""
    return kind(default=list(default) if setting.is_list else default, **common)


def values_of(subsystem: Subsystem, group: type[Group], **others: Any) -> Group:
    """The settings that a subsystem's options give. `others` take the place of some."""
    names = (name for name, setting in settings_in(group).items() if setting.in_pants)
    values = {name: getattr(subsystem, name) for name in names}
    plain = {name: v.value if isinstance(v, Enum) else v for name, v in values.items()}
    return group(**{**plain, **others})


@with_options(Settings)
class Pinwheel(Subsystem):
    options_scope = Settings.SCOPE
    name = "Pinwheel"
    help = "Caches every Dockerfile stage, source pin, wheel and image test as a node of one graph."


@with_options(TestSettings)
class ImageTests(Subsystem):
    options_scope = TestSettings.SCOPE
    name = "pytest in images"
    help = "Runs `image_test` targets."

    skip = SkipOption("test")


@with_options(LintSettings)
class Linter(Subsystem):
    options_scope = LintSettings.SCOPE
    name = "Pinwheel's Dockerfile rules"
    help = "Finds inputs that float, and pins that rerun more than they must."

    skip = SkipOption("lint")


class Fixer(Subsystem):
    options_scope = "pinwheel-fix"
    name = "Pinwheel's ARG mover"
    help = "Moves each of a Dockerfile's `scoped_args` down to the first step that names it."

    skip = SkipOption("fix")


@with_options(PublishSettings)
class Publishing(Subsystem):
    options_scope = PublishSettings.SCOPE
    help = "How `publish` treats Pinwheel's images and wheels."
