"""Upstream's words in our pull requests."""

from __future__ import annotations

from collections.abc import Sequence

from pinwheel.sources.pins.commit_log import Commit
from pinwheel.text import capped as capped
from pinwheel.text import shorten


def code(text: str, width: int = 100) -> str:
    """A Markdown code span, in which text is no markup, mentions nobody and closes no issue."""
    return "`{}`".format(shorten(text, width).replace("`", "'") or " ")


def commit_line(commit: Commit) -> str:
    return f"{code(commit.sha[:12])} {code(commit.subject)}"


def section(title: str, items: Sequence[str], most: int = 40) -> list[str]:
    """The paragraphs of a titled list; none if there are no items."""
    rows = "\n".join(f"- {item}" for item in capped(items, most))
    return [f"### {title}", rows] if items else []
