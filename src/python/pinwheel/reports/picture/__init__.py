"""The graph as a picture: Mermaid text, or one self-contained HTML page."""

from pinwheel.graph.comparison import Comparison
from pinwheel.reports.picture.flowchart import mermaid
from pinwheel.reports.picture.page import html

__all__ = ["drawn", "html", "mermaid"]


def drawn(comparison: Comparison, kind: str) -> str:
    """Draws a comparison. `kind` is `html` or `mermaid`."""
    new, changes = comparison.new, comparison.changes
    plan = new.plan.without_indexes()
    return html(plan, new.facts, changes) if kind == "html" else mermaid(plan, changes)
