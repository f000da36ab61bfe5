"""All that one build is given: a Dockerfile, its contexts and its build args."""

import os
import shutil
import time
from dataclasses import dataclass, field


@dataclass
class Stage:
    base: str
    name: str
    has_shell: bool
    body: list = field(default_factory=list)


@dataclass
class Case:
    """Instructions are written with a backslash, which `text` turns into the escape character."""

    escape: str
    narrow: bool  # Nothing in it gives cause to key a whole context.
    globals: list = field(default_factory=list)
    stages: list = field(default_factory=list)
    # Lines above and below the target, which is last, so that no number in a --from moves.
    unneeded: tuple = field(default_factory=lambda: ([], []))
    files: dict = field(default_factory=dict)  # Path to kind, mode and content or link target.
    args: dict = field(default_factory=dict)
    contexts: dict = field(default_factory=dict)
    head: str = ""  # A byte-order mark, and directives with {} for the escape character.
    newline: str = "\n"
    target = "final"

    @property
    def text(self):
        lines = list(self.globals)
        for stage in self.stages:
            lines += self.unneeded[0] * (stage.name == self.target)
            lines += [f"FROM {stage.base}" + f" AS {stage.name}" * bool(stage.name), *stage.body]
        text = "\n".join([*lines, *self.unneeded[1]]).replace("\\", self.escape)
        return (self.head.format(self.escape) + text + "\n").replace("\n", self.newline)

    def write(self, root):
        """Gives every path a new mtime, or BuildKit could serve an earlier version of it."""
        shutil.rmtree(root, ignore_errors=True)
        files = {**self.files, "Dockerfile": ("file", 0o644, self.text.encode())}
        now = time.time_ns()
        for name, (kind, mode, content) in sorted(files.items()):
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind == "link":
                path.symlink_to(content)
                continue
            if kind == "folder":
                path.mkdir()
            else:
                path.write_bytes(content)
            path.chmod(mode)
        for name in files:
            os.utime(root / name, ns=(now, now), follow_symlinks=False)

    def __str__(self):
        files = (f"{n} {k} {m:o} {c[:80]!r}" for n, (k, m, c) in sorted(self.files.items()))
        return "\n".join([self.text, f"args {self.args}", f"contexts {self.contexts}", *files])
