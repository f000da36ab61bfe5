"""The machine's side of a process that Pants caches.

Such a process is keyed by its command line, so for a pass on one machine to count on another,
the engine, the paths and the credentials must come from elsewhere: a script of this run.
"""

from __future__ import annotations

import os
import pickle
import shlex
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pinwheel import disk
from pinwheel.engine.client import Engine
from pinwheel.errors import PinwheelError
from pinwheel.execute.run_settings import RunSettings
from pinwheel.execute.session import Session

# The exit status of a process that could not get its image.
UNAVAILABLE = 75
# Set for a second try, which Pants would otherwise answer with the failure of the first.
RETRY = "PINWHEEL_RETRY"
# Where a cached process has the library, whose code is thereby part of its key.
LIBRARY = "library"
# Runs the script of the Pants process that started it, from the folder that is given next.
LAUNCH = ("/bin/sh", "-c", 'exec /bin/sh "$0/$PPID" "$@"')


def install(
    links: Path,
    settings: RunSettings,
    engine: Engine | None,
    env: Mapping[str, str],
) -> None:
    """Leaves the settings for this process's children.

    CI uploads the folder `links`, so it gets only a link.
    """
    data = settings.logs.with_name("pinwheel-settings") / str(os.getpid())
    script = data.with_suffix(".sh")
    disk.write_atomically(data, pickle.dumps((settings, engine)))
    own = {"PINWHEEL_SETTINGS": str(data), "PYTHONPATH": f"{LIBRARY}:{env['PYTHONPATH']}"}
    own["PYTHONDONTWRITEBYTECODE"] = "1"  # The library's folder is Pants' and must not change.
    exports = "".join(f"export {shlex.quote('='.join(pair))}\n" for pair in {**env, **own}.items())
    text = f'{exports}exec {shlex.quote(sys.executable)} -s "$@"\n'
    disk.write_atomically(script, os.fsencode(text))
    links.mkdir(parents=True, exist_ok=True)
    link = links / f".{uuid.uuid4().hex}"
    link.symlink_to(script)
    link.replace(links / str(os.getpid()))


@contextmanager
def session() -> Iterator[Session]:
    """An error ends the process with its message."""
    opened = Session(*pickle.loads(Path(os.environ["PINWHEEL_SETTINGS"]).read_bytes()))
    try:
        yield opened
    except PinwheelError as error:
        sys.exit(str(error))
    finally:
        sys.stderr.writelines(f"{warning}\n" for warning in opened.warnings)
