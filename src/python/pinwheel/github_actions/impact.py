"""What action.yml runs: `impact` for a pull request or a push, as a comment and a matrix."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pinwheel.cli import graph
from pinwheel.cli.main import parser
from pinwheel.commands import impact
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.graph.keys import digest
from pinwheel.release.github_api import Api
from pinwheel.reports.impact_report import Report, as_github, as_markdown
from pinwheel.sources.git.command import run_git


def main() -> int:
    # A bake file reads the environment, and the comment would show what it made of the token.
    token, env = os.environ.pop("INPUT_TOKEN"), os.environ
    event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
    try:
        report = _report(env["INPUT_FILE"], env["INPUT_FLAGS"], env["INPUT_SINCE"] or _start(event))
    except PinwheelError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    text = as_markdown(report)
    _append(env["GITHUB_STEP_SUMMARY"], text)
    _append(
        env["GITHUB_OUTPUT"], f"matrix={as_github(report)}any={json.dumps(bool(report.jobs))}\n"
    )
    if "pull_request" in event and env["INPUT_COMMENT"] == "true":
        env["GITHUB_TOKEN"] = token
        # Each use of the action in a workflow keeps a comment of its own up to date.
        mark = f"<!-- pinwheel {digest(env['INPUT_FILE'], env['INPUT_FLAGS'])[:16]} -->\n"
        try:
            _comment(event["pull_request"]["number"], mark, text)
        except PinwheelError as error:  # As for a fork, whose token can only read.
            print(f"::warning::No comment was written, and the summary has it: {error.cause}")
    return 0


def _start(event: Mapping[str, Any]) -> str:
    """The commit to compare with. Empty if there is none, as for a new branch."""
    commit = event.get("before") or (event.get("merge_group") or {}).get("base_sha") or ""
    if request := event.get("pull_request"):
        # GitHub checks out a merge with the base branch, which may have moved since the event.
        lines = run_git("cat-file", "commit", "HEAD").stdout.partition(b"\n\n")[0].splitlines()
        parents = [line[7:].decode() for line in lines if line.startswith(b"parent ")]
        commit = parents[0] if parents[1:] == [request["head"]["sha"]] else request["base"]["sha"]
    is_there = ("cat-file", "-e", "--end-of-options", f"{commit}^{{commit}}")
    if commit.strip("0") and run_git(*is_there).returncode:
        run_git("fetch", "--quiet", "--depth=1", "--end-of-options", "origin", commit)
    return "" if run_git(*is_there).returncode else commit


def _report(file: str, flags: str, since: str) -> Report:
    args = parser().parse_args(["impact", *shlex.split(flags), "--", file])
    sides = graph.compared(args, since or None, with_targets=True)
    if not since:
        sides = replace(sides, old="there is no earlier commit to compare with")
    report = impact.report(sides, lists_commits=not args.set)
    if os.path.isdir(file):  # Each of its targets is a Dockerfile.
        jobs = [{**job, "file": job["target"], "target": ""} for job in report.jobs]
        return replace(report, jobs=jobs)
    return replace(report, jobs=[{**job, "file": file} for job in report.jobs])


def _comment(number: int, mark: str, text: str) -> None:
    api = Api(print)
    issues = f"{api.url}/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    comments = api.pages(f"{issues}/{number}/comments", "list the comments")
    if own := next((one for one in comments if one["body"].startswith(mark)), None):
        reply = api.call("PATCH", f"{issues}/comments/{own['id']}", body=mark + text)
    else:
        reply = api.call("POST", f"{issues}/{number}/comments", body=mark + text)
    if not reply.ok:
        raise BuildError(reply.failure("comment").cause)


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
