"""What it takes to declare a setting, and to read the declarations back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Callable, ClassVar, TypeVar


@dataclass(frozen=True)
class SettingGroup:
    """Settings that share a table of pants.toml, or a goal. Each field is made by `setting`."""

    SCOPE: ClassVar[str]


Group = TypeVar("Group", bound=SettingGroup)


@dataclass(frozen=True)
class Setting:
    """One declared setting. The type of its default is its type."""

    help: str
    flags: Sequence[str]  # The command's spellings.
    metavar: str
    choices: Sequence[str]
    is_advanced: bool
    in_pants: bool
    in_command: bool
    replaces: bool  # A list from flags takes the place of that of pants.toml.
    from_flag: Callable[[str], Any] | None
    name: str = ""
    default: Any = None

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)


def setting(
    default: Any,
    help: str,
    flag: str = "",
    *,
    choices: Sequence[str] = (),
    is_advanced: bool = False,
    in_pants: bool = True,
    in_command: bool = True,
    replaces: bool = False,
    from_flag: Callable[[str], Any] | None = None,
) -> Any:
    """A field of a `SettingGroup`.

    `flag` is written as in a usage line, such as `-j --jobs N`. Without one, the command takes the
    setting from pants.toml alone. `from_flag` converts a flag's text. A `default` that is a
    function is called each time.
    """
    flags = [word for word in flag.split() if word.startswith("-")]
    declared = Setting(
        help=" ".join(help.split()),
        flags=flags,
        metavar=" ".join(flag.split()[len(flags) :]),
        choices=choices,
        is_advanced=is_advanced,
        in_pants=in_pants,
        in_command=in_command,
        replaces=replaces,
        from_flag=from_flag,
    )
    if callable(default):
        return field(default_factory=default, hash=False, metadata={Setting: declared})
    return field(default=default, metadata={Setting: declared})


def settings_in(group: type[SettingGroup]) -> dict[str, Setting]:
    """The settings of a group, by name."""
    return {
        one.name: replace(
            one.metadata[Setting],
            name=one.name,
            default=one.default if one.default_factory is MISSING else one.default_factory(),
        )
        for one in fields(group)
        if Setting in one.metadata
    }


def with_changes(group: Group, changes: Mapping[str, Any]) -> Group:
    """Applies what flags say. As in Pants, they add to a list, and replace any other value."""
    known, values = settings_in(type(group)), dict(changes)
    for name in changes.keys() & known.keys():
        if known[name].is_list:
            kept = () if known[name].replaces else getattr(group, name)
            values[name] = (*kept, *changes[name])
    return replace(group, **values)


def spelling(group: type[SettingGroup], name: str, in_pants: bool) -> str:
    """The flag that changes a setting, for a message. That of a switch turns its default around."""
    declared = settings_in(group)[name]
    if not in_pants:
        return declared.flags[-1]
    negation = "no-" if declared.default is True else ""
    return f"--{negation}{group.SCOPE}-{name.replace('_', '-')}"
