"""Makes docs/reference.md of `pants help-all` and the command's parser."""

import argparse
import json
import sys

from pinwheel.cli.main import parser

_HEAD = """# Reference

`build-support/reference` writes this page from the texts of `pants help` and `pinwheel --help`.
Every target also has Pants' own `name`, `description` and `tags`. A goal's option `format` is
`--format` after the goal's name, and the option `flavors` of `[pinwheel]` is `--pinwheel-flavors`.
"""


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


def _scope(info):
    rows = [
        [
            _code(option["config_key"]),
            ", ".join(map(_code, option["choices"] or [option["typ"]])),
            "" if option["default"] in (None, "", [], {}) else _code(json.dumps(option["default"])),
            option["help"],
        ]
        for option in (*info["basic"], *info["advanced"])
    ]
    title = info["scope"] if info["is_goal"] else f"[{info['scope']}]"
    return _section(title, info["description"], ["Option", "Type", "Default", "Is"], rows)


def _argument(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return " ".join([*action.option_strings[-1:], *[value] * (action.nargs != 0)])


def _commands(command, summary=""):
    rows, below = [], []
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help for choice in action._choices_actions}
            for name, inner in action.choices.items():
                below += _commands(inner, summaries.get(name))
        elif action.dest != "help":
            rows.append([_code(_argument(action)), action.help and action.help % vars(action)])
    text = (command.description or summary or "").rstrip(".")
    text = " ".join(filter(None, [text and f"{text[0].upper()}{text[1:]}.", command.epilog]))
    return [_section(command.prog, text, ["Argument", "Is"], rows), *below]


def page(help_all):
    def ours(table):
        found = sorted(help_all[table].items())
        return [info for _, info in found if info["provider"] == "pinwheel_pants"]

    scopes = ours("scope_to_help_info")
    parts = {
        "Targets": map(_target, ours("name_to_target_type_info")),
        "Goals": (_scope(info) for info in scopes if info["is_goal"]),
        "Options": (_scope(info) for info in scopes if not info["is_goal"]),
        "The command": _commands(parser()),
    }
    return "\n".join([_HEAD, *("\n".join([f"## {k}\n", *texts]) for k, texts in parts.items())])


if __name__ == "__main__":
    sys.stdout.write(page(json.load(sys.stdin)))
