"""Small projects whose steps compare file times, and the edits that a developer makes to them."""

import os
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

# How a folder of the context reaches a RUN, which finds it at /in/NAME.
WAYS = {
    "COPY": ("COPY {0} /in/{0}", ""),
    "COPY --link": ("COPY --link {0} /in/{0}", ""),
    "mount": ("", "--mount=source={0},target=/in/{0}"),
    "COPY from a stage": ("COPY --from=src /{0} /in/{0}", ""),
    "mount from a stage": ("", "--mount=from=src,source=/{0},target=/in/{0}"),
    "COPY through two stages": ("COPY --from=relay /{0} /in/{0}", ""),
}
# Each is what `make` does for one rule. `newer A B` holds if A is newer than B, or B is missing.
RULES = {
    "prebuilt": "if newer /in/prebuilt/a /prebuilt; then cp /in/prebuilt/a /prebuilt; fi; cp /prebuilt /out/",
    "pair": "cd /in/pair; if newer a b; then cp a /out/pair; else cp b /out/pair; fi",
    "apart": "cd /in/apart; if newer a b; then cp a /out/apart; else cp b /out/apart; fi",
    "cached": "cd /in/cached; for f in a b; do if newer $f /kept/$f; then cp $f /kept/$f; fi; done; cat /kept/a /kept/b > /out/cached",
    "plain": "cp -a /in/plain /out/",
}
_NEWER = 'newer() { [ ! -e $2 ] || [ "$(stat -c %y $1)" \\> "$(stat -c %y $2)" ]; };'
_NAMES = ("a", "b", "c")
_LONG_AGO = 1_750_000_000


@dataclass(frozen=True)
class State:
    """What is checked in. A file holds its version, so all versions have one size."""

    versions: dict = field(default_factory=dict)  # By path.
    modes: dict = field(default_factory=dict)
    args: dict = field(default_factory=lambda: {"A": 0, "B": 0, "LATE": 0})
    comment: int = 0

    @property
    def inputs(self):
        return repr([sorted(part.items()) for part in (self.versions, self.modes, self.args)])


class Project:
    def __init__(self, rng, base, mirror, rules=None, ways=tuple(WAYS), epoch=None):
        """`mirror` is the URL that the open stage downloads, if there is to be one."""
        self.rng, self.base, self.mirror = rng, base, mirror
        self.rules = {name: rng.choice(ways) for name in rules or rng.sample(sorted(RULES), 2)}
        self.epoch = rng.choice(("", "315532800", "1700000000")) if epoch is None else epoch
        self.has_own_stage = rng.random() < 0.3  # The RUNs are in a stage that the image copies.
        # The image then links them, and a second component that is made from the first.
        self.has_components = rng.random() < 0.5
        self.clock = 0
        paths = [f"{rule}/{name}" for rule in self.rules for name in _NAMES]
        self.first = State({path: self.tick() for path in rng.sample(paths, len(paths))})

    def tick(self):
        self.clock += 1
        return self.clock

    def dockerfile(self, state):
        lines = [f"# Comment {state.comment}", "FROM scratch AS src"]
        lines += [f"COPY {rule} /{rule}" for rule in self.rules]
        lines += ["FROM scratch AS relay", "COPY --from=src / /", f"FROM {self.base} AS Deps"]
        if self.mirror:
            lines += [f"RUN wget -qO /download {self.mirror}", f"ARG A={state.args['A']}"]
            lines += ["RUN echo $A > /a", f"ARG B={state.args['B']}", "RUN echo $B > /b"]
        lines.append("FROM deps AS build")
        mounts, late = [], f"ARG LATE={state.args['LATE']}"
        for rule, way in self.rules.items():
            if rule == "apart":  # Two COPYs, of which BuildKit may cache only the first.
                lines += ["COPY apart/a /in/apart/", "COPY apart/b apart/c /in/apart/"]
                continue
            copy, mount = (text.format(rule) for text in WAYS[way])
            lines.append(copy)
            mounts.append(mount)
        if "cached" in self.rules:
            mounts.append("--mount=type=cache,target=/kept")
        script = "; ".join(RULES[rule] for rule in self.rules)
        gather = "cp /download /a /b /out/" if self.mirror else ":"
        head = f"RUN --network=none {' '.join(mounts)} set -e; {_NEWER} mkdir /out; {gather}"
        lines += [late, f"{head}; echo $LATE > /out/late; {script}"]
        if self.has_components:
            lines += [
                *("FROM scratch AS made", "COPY --from=build /out /out", "FROM deps AS sum-build"),
                "RUN --network=none --mount=from=made,target=/m mkdir /out; ls -R /m > /out/sum;"
                " ln /out/sum /out/sum2; find /m -type f | sort | xargs cat >> /out/sum",
                *("FROM scratch AS sum", "COPY --from=sum-build /out /out"),
                f"FROM {self.base} AS image",
                *("COPY --link --from=made / /", "COPY --link --from=sum / /"),
            ]
        elif self.has_own_stage:
            lines += [f"FROM {self.base} AS image", "COPY --from=build /out /out"]
        return "\n".join(filter(None, lines)) + "\n"

    def build_file(self, repository):
        last = "image" if self.has_own_stage or self.has_components else "build"
        args = {"SOURCE_DATE_EPOCH": self.epoch} if self.epoch else {}
        return (
            f"dockerfile_stages(name='s', build_args={args})\n"
            f"release_image(name='image', stage=':s#{last}', repository='{repository}', image_tags=['1'])\n"
        )

    def edit(self, state):
        """A name for the edit, and the state after it."""
        rng = self.rng
        kind = rng.choices(("file", "arg", "mode", "comment"), (6, 3, 1, 1))[0]
        if kind == "arg":
            name = rng.choice(("A", "B", "LATE") if self.mirror else ("LATE",))
            return f"set {name}", replace(state, args={**state.args, name: rng.randrange(3)})
        if kind == "comment":
            return "comment", replace(state, comment=self.tick())
        path = rng.choice(sorted(state.versions))
        if kind == "file":
            return f"edit {path}", replace(state, versions={**state.versions, path: self.tick()})
        path = rng.choice((path, os.path.dirname(path)))
        mode = rng.choice((0o700, 0o755))
        return f"chmod {path}", replace(state, modes={**state.modes, path: mode})

    def revert(self, state, earlier):
        """All of an earlier state, or only one file or argument of it."""
        if self.rng.random() < 0.4:
            return "revert", earlier
        paths = [p for p in sorted(state.versions) if state.versions[p] != earlier.versions[p]]
        if not paths:
            return "revert the arguments", replace(state, args=earlier.args)
        path = self.rng.choice(paths)
        versions = {**state.versions, path: earlier.versions[path]}
        return f"revert {path}", replace(state, versions=versions)

    def check_out(self, state, root):
        """Writes only what differs, as git does."""
        text = self.dockerfile(state)
        if not (root / "Dockerfile").exists() or (root / "Dockerfile").read_text() != text:
            (root / "Dockerfile").write_text(text)
        for name, version in state.versions.items():
            path, content = Path(root, name), f"{name} {version:06}\n"
            path.parent.mkdir(exist_ok=True)
            if not path.exists() or path.read_text() != content:
                before = path.stat().st_mtime_ns if path.exists() else time.time_ns()
                path.write_text(content)
                os.utime(path, ns=(self.time_of(name, version, before),) * 2)
            path.chmod(state.modes.get(name, 0o644))
            path.parent.chmod(state.modes.get(os.path.dirname(name), 0o755))

    def time_of(self, name, version, before):
        # No key holds the order of two files in time, so here it follows from their content.
        if name.startswith(("pair/", "apart/")):
            return (_LONG_AGO + version) * 10**9
        # As an editor leaves it, or as `cp -p` and `tar` can.
        return self.rng.choices((time.time_ns(), before, _LONG_AGO * 10**9), (6, 2, 1))[0]

    def clear(self, root):
        for rule in self.rules:
            shutil.rmtree(root / rule, ignore_errors=True)
