"""The links that Docker copies and Pants cannot read: those that leave the repository, or loop.

One of them stops every search for BUILD files. Pinwheel reads a context from the disk, so a link
that Pants ignores still reaches the image.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Callable

from pants.option.global_options import GlobalOptions

from pinwheel.sources.context.symlinks import unreadable_links

_STOCK_PATTERNS: Callable[[str, Any], list[str]] = GlobalOptions.compute_pants_ignore


def ignore_unreadable_links() -> None:
    """Makes Pants ignore the links that it cannot read.

    Pants has no hook for this. It asks once, after it has loaded the backends.
    """

    def patterns(root: str, options: Any) -> list[str]:
        return [*_STOCK_PATTERNS(root, options), *_patterns(Path(root))]

    GlobalOptions.compute_pants_ignore = staticmethod(patterns)  # type: ignore[method-assign,assignment]


def _patterns(root: Path) -> list[str]:
    # Pants passes over a name that is not UTF-8 anyway.
    names = (os.fsencode(name).decode(errors="ignore") for name in unreadable_links(root))
    return ["/" + re.sub(r"[][*?{}\\ ]", r"\\\g<0>", name) for name in names]
