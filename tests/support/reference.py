"""Makes docs/reference.md of `pants help-all` and the command's parser."""

import argparse
import json
import sys

from pinwheel.cli import build, build_flags
from pinwheel.cli.main import parser
from pinwheel.settings import verbs
from pinwheel.settings.build import Settings
from pinwheel.settings.declarations import SettingGroup, settings_in

_HEAD = """# Reference

`build-support/reference` writes this page from the texts of `pants help` and `pinwheel --help`.
Every target also has Pants' own `name`, `description` and `tags`.

A setting is described once, under [Goals](#goals) or [Options](#options), with its flag in the
command. In Pants, a goal's option `format` is `--format` after the goal's name, and the option
`flavors` of `[pinwheel]` is `--pinwheel-flavors`. Both read the options from `pants.toml`, and a
flag adds to a list there.
"""
_GROUPS = {
    group.SCOPE: group
    for group in (Settings, *vars(verbs).values())
    if isinstance(group, type) and issubclass(group, SettingGroup) and group is not SettingGroup
}


def _code(text):
    return f"`{text}`" if text else ""


def _section(title, summary, columns, rows):
    assert summary, f"{title} has no help"
    lines = [f"### `{title}`", "", summary, ""]
    for name, *_, text in rows:
        assert text, f"{name} of {title} has no help"
    if rows:
        cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
        table = [columns, ["---"] * len(columns), *cells]
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    return "\n".join(lines)


def _target(info):
    rows = [
        [
            _code(field["alias"]),
            _code(field["type_hint"].removesuffix(" | None")),
            "required" if field["required"] else _code(field["default"]),
            field["description"],
        ]
        for field in info["fields"]
        if field["alias"] not in ("description", "tags")
    ]
    return _section(info["alias"], info["description"], ["Field", "Type", "Default", "Is"], rows)


def _flag(setting):
    value = "|".join(setting.choices) or setting.metavar
    return _code(" ".join(filter(None, [*setting.flags[-1:], value]))) if setting.flags else ""


def _scope(info):
    declared = settings_in(_GROUPS[info["scope"]]) if info["scope"] in _GROUPS else {}
    rows = [
        [
            _code(option["config_key"]),
            _flag(declared[option["config_key"]]) if option["config_key"] in declared else "",
            ", ".join(map(_code, option["choices"] or [option["typ"]])),
            "" if option["default"] in (None, "", [], {}) else _code(json.dumps(option["default"])),
            option["help"],
        ]
        for option in (*info["basic"], *info["advanced"])
    ]
    rows += [["", _flag(one), "", "", one.help] for one in declared.values() if not one.in_pants]
    title = info["scope"] if info["is_goal"] else f"[{info['scope']}]"
    return _section(title, info["description"], ["Option", "Flag", "Type", "Default", "Is"], rows)


def _argument(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return " ".join([*action.option_strings[-1:], *[value] * (action.nargs != 0)])


def _rows(actions):
    return [
        [_code(_argument(action)), action.help and action.help % vars(action)] for action in actions
    ]


def _shared_flags():
    """By title, the flags that many commands have."""
    found = {}
    for title, add in (
        ("Build flags", build_flags.add_build_flags),
        ("Run flags", build_flags.add_run_flags),
        ("Output flags", build.add_flags),
    ):
        holder = argparse.ArgumentParser(add_help=False)
        holder.add_argument("--keep-going", dest="own")  # `publish` has another than the rest.
        add(holder)
        known = {"own", *(action.dest for actions in found.values() for action in actions)}
        found[title] = [action for action in holder._actions if action.dest not in known]
    return found


def _flags_section(title, summary, actions):
    """Settings are only named, since they are described above."""
    settings = [_code(action.option_strings[-1]) for action in actions if "." in action.dest]
    summary += f" Settings: {', '.join(settings)}." if settings else ""
    shown = (action for action in actions if action.help != argparse.SUPPRESS)
    rows = _rows(action for action in shown if "." not in action.dest)
    return _section(title, summary, ["Argument", "Is"], rows)


def _commands(command, summary=""):
    own, below = [], []
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help for choice in action._choices_actions}
            for name, inner in action.choices.items():
                below += _commands(inner, summaries.get(name))
        elif action.dest != "help":
            own.append(action)
    text = (command.description or summary or "").rstrip(".")
    sentences = [text and f"{text[0].upper()}{text[1:]}.", command.epilog]
    for title, actions in _shared_flags().items():
        if (names := {action.dest for action in actions}) <= {action.dest for action in own}:
            own = [action for action in own if action.dest not in names]
            sentences.append(f"It takes the [{title.lower()}](#{title.lower().replace(' ', '-')}).")
    return [_flags_section(command.prog, " ".join(filter(None, sentences)), own), *below]


def page(help_all):
    def ours(table):
        found = sorted(help_all[table].items())
        return [info for _, info in found if info["provider"] == "pinwheel_pants"]

    scopes = ours("scope_to_help_info")
    parts = {
        "Targets": map(_target, ours("name_to_target_type_info")),
        "Goals": (_scope(info) for info in scopes if info["is_goal"]),
        "Options": (_scope(info) for info in scopes if not info["is_goal"]),
        "The command": [
            *_commands(parser()),
            *(
                _flags_section(title, summary, actions).replace(f"`{title}`", title)
                for (title, actions), summary in zip(
                    _shared_flags().items(),
                    (
                        "They say what to build.",
                        "They say how to build.",
                        "They say what becomes of an image.",
                    ),
                )
            ),
        ],
    }
    return "\n".join([_HEAD, *("\n".join([f"## {k}\n", *texts]) for k, texts in parts.items())])


if __name__ == "__main__":
    sys.stdout.write(page(json.load(sys.stdin)))
