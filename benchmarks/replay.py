"""Whether `impact --since` agrees with the keys of two separate checkouts, over real commits.

benchmarks/run replay REPOSITORY FILE [--commits N] [--touching PATH] [-- FLAGS]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pinwheel.graph.nodes import without_axes


def git(folder: Path, *args: str) -> str:
    return subprocess.check_output(["git", "-C", folder, *args], text=True)


def ask(checkout: Path, *args: str) -> Any:
    """None where the file cannot be planned at that commit."""
    argv = [sys.executable, "-m", "pinwheel", *args, "--format=json"]
    done = subprocess.run(argv, cwd=checkout, capture_output=True, text=True)
    if done.returncode not in (0, 2):
        sys.exit(done.stderr)
    return None if done.returncode else json.loads(done.stdout)


def verdict(old: Path, new: Path, commit: str, flags: list[str]) -> tuple[str, int, int]:
    """With how many stages were selected, and of how many."""
    git(old, "checkout", "--quiet", f"{commit}^")
    git(new, "checkout", "--quiet", commit)
    before, after = (ask(checkout, "keys", *flags) for checkout in (old, new))
    if after is None:
        return "unplanned", 0, 0
    known = {stage["key"] for stage in before["stages"]} if before else set()
    # `impact` has no row for an index, whose needs are its own stage for each platform.
    stages = [
        stage
        for stage in after["stages"]
        if not any(dependency.startswith(f"{stage['name']}/") for dependency in stage["needs"])
    ]
    expected = {
        (*without_axes(stage["name"]).partition("#")[::2], *stage["args"].values())
        for stage in stages
        if stage["key"] not in known
    }
    rows = ask(new, "impact", *flags, f"--since={commit}^")["rebuild"]
    found = {(*row["stage"].partition("#")[::2], *row["args"].values()) for row in rows}
    outcome = "agree" if found == expected else "TOO FEW" if expected - found else "too many"
    return outcome, len(found), len(stages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("file", help="a bake file, a compose file or a folder")
    parser.add_argument("--commits", type=int, default=50)
    parser.add_argument("--touching", action="append", default=[], metavar="PATH")
    args, flags = parser.parse_known_args()
    flags = [args.file, *(flag for flag in flags if flag != "--")]
    log = ("log", "--first-parent", "--format=%H", f"-{args.commits}", "--", *args.touching)
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "old"), Path(scratch, "new")
        for checkout in (old, new):
            git(Path(), "clone", "--quiet", "--shared", str(args.repository), str(checkout))
        for commit in git(args.repository, *log).split():
            outcome, selected, every = verdict(old, new, commit, flags)
            print(f"{commit[:10]} {outcome}: {selected} of {every}", file=sys.stderr)
            outcomes.append(outcome)
    print(", ".join(f"{outcomes.count(one)} {one}" for one in sorted(set(outcomes))))


if __name__ == "__main__":
    main()
