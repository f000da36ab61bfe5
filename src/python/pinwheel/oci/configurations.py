"""Edits of an image's configuration."""

from __future__ import annotations

import re
import time
from datetime import datetime
from typing import Any


def dated(config: Any, layers: list[str], base_layers: int, epoch: int) -> Any:
    """The configuration with these `diff_ids`, and no time after the epoch above its base."""
    date = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch))
    config["created"], config["rootfs"]["diff_ids"], passed = date, layers, 0
    for entry in config.get("history") or ():
        if passed >= base_layers and "created" in entry and _seconds(entry["created"]) >= epoch:
            entry["created"] = date
        passed += not entry.get("empty_layer")
    return config


def _seconds(date: str) -> float:
    """The whole seconds of a date, which can have nanoseconds and the engine's time zone."""
    return datetime.strptime(re.sub(r"\.\d+", "", date), "%Y-%m-%dT%H:%M:%S%z").timestamp()
