"""The graph as a picture: Mermaid text, or one self-contained HTML page."""

from pinwheel.graph.picture.flowchart import mermaid
from pinwheel.graph.picture.page import html

__all__ = ["html", "mermaid"]
