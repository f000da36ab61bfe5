"""Holds keys and builds against real BuildKit, on random Dockerfiles and random edits.

PINWHEEL_PROPERTY_EDITS sets the number of edits and PINWHEEL_PROPERTY_SEED the seed.
`pytest -s` shows the figures. COPY --parents and --exclude are left to unit tests: the frontend
in Docker 26 lacks them, and a later one would have to be pulled.
"""

import difflib
import hashlib
import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from pinwheel.engine.client import stored_name
from pinwheel.errors import PinwheelError
from pinwheel.workspace.build_spec import parse_context
from support.building import Workspace, plain_build
from support.files import write
from support.planning import keys_of, plan_of
from support.random_dockerfiles import WITH_ENV, WITH_ENV_DOCKERFILE
from support.random_edits import Editor

EDITS = int(os.environ.get("PINWHEEL_PROPERTY_EDITS", "40"))
SEED = os.environ.get("PINWHEEL_PROPERTY_SEED", "0")
EDITS_PER_CASE = 8
# Pinwheel's own build takes several calls of BuildKit, so only some cases get it.
OWN_BUILD_EVERY = 3


class Trial:
    """One Dockerfile through a series of edits, with one store."""

    def __init__(self, engine, folder, number):
        self.workspace, self.number = Workspace(folder, engine), number
        self.counts, self.violations = Counter(), []
        self.by_key = {}

    def run(self, edits):
        generator = Editor(random.Random(f"{SEED}/{self.number}"))
        case = generator.case()
        keys, files = self.observe(case)
        for _ in range(3):
            if files is None:
                case = generator.case()
                keys, files = self.observe(case)
        for _ in range(edits):
            edited, kind, neutral = generator.edit(case)
            new_keys, new_files = self.observe(edited)
            self.counts.update(edits=1, neutral=neutral)
            if neutral and new_keys != keys:
                self.violation(f"{kind} changed a key", edited, case)
            if new_files is not None:
                self.counts.update(built=1, changed=files not in (None, new_files))
                case, keys, files = edited, new_keys, new_files
        return self

    def observe(self, case):
        """The keys and the plain build's files. Each is None where the input is refused."""
        root = self.workspace.root
        case.write(root)
        files = self.plain_files(case)
        self.counts.update(files=1, files_built=files is not None)
        contexts = {name: parse_context(value) for name, value in case.contexts.items()}
        text, spec = case.text.encode(), {"contexts": contexts, "targets": (case.target,)}
        try:
            keys = keys_of(text, case.args, root, **spec)
        except PinwheelError as error:
            if files is not None:
                self.violation(f"only Pinwheel refuses it: {error}", case)
            return None, files
        if files is not None:
            # Against every earlier version with this key, not only the last.
            first, expected = self.by_key.setdefault(keys[case.target], (case, files))
            if files != expected:
                self.violation(f"one key, other files: {differing(expected, files)}", case, first)
            if self.number % OWN_BUILD_EVERY == 0:
                self.check_own_build(case, contexts, files, plan_of(text, case.args, **spec))
        return keys, files

    def plain_files(self, case):
        # In a context of a name that it knows, BuildKit misses a change of a folder's mode.
        modes = sorted(
            (n, m) for n, (kind, m, _) in case.files.items() if kind == "folder" and m != 0o755
        )
        root = self.workspace.root.with_name(hashlib.sha256(repr(modes).encode()).hexdigest()[:16])
        case.write(root)
        flags = [f"--target={case.target}"]
        flags += [f"--build-arg={name}={value}" for name, value in case.args.items()]
        for name, value in case.contexts.items():
            place = value if "://" in value else root / value
            flags.append(f"--build-context={name}={place}")
        try:
            return condensed(plain_build(self.workspace.engine, root, *flags))
        except subprocess.CalledProcessError as error:
            print(f"case {self.number} does not build: {error.stderr.strip().splitlines()[-1]}")
            return None

    def check_own_build(self, case, contexts, expected, plan):
        # There Pinwheel follows the latest BuildKit, which this engine may not be.
        notes = (note for node in plan.nodes.values() for note in node.stage.notes)
        if any("older BuildKit" in note for note in notes):
            self.counts.update(own_builds_left_out=1)
            return
        self.counts.update(own_builds=1)
        try:
            result = self.workspace.build(case.target, case.args, contexts=contexts)
        except PinwheelError as error:
            self.violation(f"only Pinwheel fails to build it: {error}", case)
            return
        self.counts.update(own_hits=not self.workspace.built)
        # By COPY, because a FROM would fire the image's ONBUILD triggers.
        text = f"FROM scratch\nCOPY --from={stored_name(result.identity)} / /\n"
        folder = write(self.workspace.root.with_name("export"), {"Dockerfile": text})
        files = condensed(plain_build(self.workspace.engine, folder))
        if files != expected:
            self.violation(f"Pinwheel builds other files: {differing(expected, files)}", case)

    def violation(self, what, case, before=None):
        lines = str(case).splitlines()
        if before:
            lines = difflib.unified_diff(str(before).splitlines(), lines, n=999, lineterm="")
        self.violations.append("\n".join([f"seed {SEED}, case {self.number}: {what}", *lines]))


def condensed(files):
    """A long run would otherwise hold a thousand copies of BusyBox."""
    return {
        name: (*entry, content if len(content) < 4096 else hashlib.sha256(content).digest())
        for name, (*entry, content) in files.items()
    }


def differing(old, new):
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return [(name, old.get(name), new.get(name)) for name in names[:2]]


def test_keys_and_builds_agree_with_buildkit(engine, workspace, tmp_path):
    write(workspace.root, {"Dockerfile": WITH_ENV_DOCKERFILE})
    engine.run("tag", stored_name(workspace.build().identity), WITH_ENV)
    started = time.monotonic()

    def trial(number):
        edits = min(EDITS_PER_CASE, EDITS - number * EDITS_PER_CASE)
        done = Trial(engine, tmp_path / str(number), number).run(edits)
        return done.counts, done.violations

    # A build mostly waits.
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(trial, range(-(-EDITS // EDITS_PER_CASE))))
    counts = sum((found for found, _ in results), Counter())
    violations = [violation for _, found in results for violation in found]
    seconds = time.monotonic() - started
    print(f"seed {SEED}: {dict(counts)}, {len(violations)} violations, {seconds:.0f} s")
    print(*(found[0] for _, found in results if found), sep="\n\n")

    assert not violations, violations[0]
    assert counts["built"] >= 0.8 * EDITS
    assert counts["changed"] >= 0.25 * EDITS
    assert counts["neutral"] >= 0.05 * EDITS
    assert counts["own_builds"] >= 0.03 * EDITS


def test_a_new_mode_of_a_folder_is_not_lost_in_buildkits_cache(workspace, nonce):
    text = "FROM scratch\nCOPY src /main/\nCOPY --from=named / /named/\n"
    write(workspace.root, {"Dockerfile": text, "src/a/file": nonce, "named/b/file": nonce})
    contexts = {"named": parse_context("named")}
    for folder, built, mode in (
        ("src/a", "main/a", 0o755),
        ("src/a", "main/a", 0o700),
        ("named/b", "named/b", 0o711),
    ):
        (workspace.root / folder).chmod(mode)
        assert workspace.files(workspace.build(contexts=contexts))[built][1] == mode
