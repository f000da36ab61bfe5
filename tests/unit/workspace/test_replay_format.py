"""The scripts that serve a locked step its files are in no key, so their format number must be."""

import hashlib
from importlib import resources

from pinwheel.graph.stage_lock import REPLAY_FORMAT

# The scripts that each format was last reviewed with.
REVIEWED = {1: "0b5e8464e5aaa62ce044acb4cc4907cb1fe193903a9519e65ba862150ceb4210"}


def test_whoever_edits_a_script_decides_whether_it_makes_other_images():
    files = resources.files("pinwheel.packages").joinpath("scripts").iterdir()
    used = sorted((f.name, f.read_bytes()) for f in files if not f.name.startswith("record"))
    assert hashlib.sha256(repr(used).encode()).hexdigest() == REVIEWED[REPLAY_FORMAT], (
        "If a step can now leave other files, raise REPLAY_FORMAT. Then note the new hash here."
    )
