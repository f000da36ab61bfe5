"""Random edits of a build, some of which must leave every key as it was."""

import re
from copy import deepcopy

from support.engines import BUSYBOX
from support.random_dockerfiles import (
    GIVEN,
    IGNORE_FILES,
    LINK_TARGETS,
    NAMES,
    WITH_ENV,
    Generator,
    archive,
)

_NEW_PATHS = (
    *("c.txt", "c.md", "src/n.c", "src/x.log", "src/sub/o.h", "lib/k.c", "empty/e", "lib/d"),
    *("src/a*b", "src/a1", "src/ad", "src/a^b", "extra/in/w"),
)


class Editor(Generator):
    def edit(self, case):
        """An edited copy, the edit's name, and whether it must leave every key as it was."""
        neutral = {self.comment: 2, self.unneeded_stage: 1, self.unread_file: 2}
        others = {
            self.change_content: 3,
            self.change_mode: 3,
            self.add_or_remove_path: 2,
            self.move_link: 1,
            self.change_ignore_file: 1.5,
            self.change_build_arg: 3,
            self.change_global: 2,
            self.change_base: 0.5,
            self.change_instructions: 3,
            self.near_miss: 4,
        }
        while True:
            self.current = deepcopy(case)
            edit = self.weighted({**neutral, **others})
            edit()
            if self.current != case:
                return self.current, edit.__name__, edit in neutral

    def comment(self):
        if not self.current.narrow:  # The Dockerfile itself may be copied.
            return
        lines = self.pick([self.current.globals, *(stage.body for stage in self.current.stages)])
        index = self.random.randrange(len(lines))
        extra = self.pick(("", "  \t", "# note", "  # COPY . / \\", "# it's <<EOF"))
        if "\\\n" in lines[index] and self.chance(0.5):
            lines[index] = lines[index].replace("\\\n", f"\\\n{extra}\n", 1)
        else:
            lines[index] = f"{extra}\n{lines[index]}"

    def unneeded_stage(self):
        if self.current.narrow:
            is_below = self.chance(0.5)
            base = self.pick(("s0", "scratch", *[self.current.target] * is_below))
            lines = [f"FROM {base} AS u{next(self.numbers)}", "COPY . /all", self.arg(), self.env()]
            self.current.unneeded[is_below].extend(lines)

    def unread_file(self):
        if self.current.narrow:
            name = self.pick(("unread", "unread.c", "extra/unread", "unread.d/deep/file"))
            self.current.files[name] = self.file()

    def likely_read(self, kinds):
        """Favours the paths that the text names, so that most edits of files count."""
        files, text = self.current.files, self.current.text
        names = [
            n for n in files if files[n][0] in kinds and "ignore" not in n and "unread" not in n
        ]
        return self.weighted({n: 1 + 5 * (n.split("/")[0] in text) for n in names})

    def change_content(self):
        name = self.likely_read({"file"})
        content = self.file()[2]
        content = archive(content) if name.endswith(".tar") else content
        self.current.files[name] = (*self.current.files[name][:2], content)

    def change_mode(self):
        name = self.likely_read({"file", "folder"})
        kind, _, content = self.current.files[name]
        modes = (0o700, 0o755, 0o1777) if kind == "folder" else (0o600, 0o644, 0o755, 0o4755)
        self.current.files[name] = (kind, self.pick(modes), content)

    def add_or_remove_path(self):
        name = self.pick(_NEW_PATHS)
        if not self.current.files.pop(name, None):
            kinds = (self.file(), self.file(), ("folder", 0o755, b""), ("link", 0o777, "/a.txt"))
            self.current.files[name] = self.pick(kinds)

    def move_link(self):
        name = self.pick(list(LINK_TARGETS))
        self.current.files[name] = ("link", 0o777, self.pick(LINK_TARGETS[name]))

    def change_ignore_file(self):
        name = self.pick(IGNORE_FILES)
        if self.chance(0.8) or not self.current.files.pop(name, None):
            self.current.files[name] = self.ignore_file(name)

    def change_build_arg(self):
        name = self.pick((*NAMES, *NAMES, "BASE", "TARGETARCH"))
        if self.chance(0.7) or self.current.args.pop(name, None) is None:
            self.current.args[name] = self.pick((BUSYBOX, WITH_ENV) if name == "BASE" else GIVEN)

    def change_global(self):
        lines = self.current.globals
        index = self.random.randint(2, len(lines))
        added = self.pick((self.arg(), self.arg(), f"ARG {self.pick(NAMES)}", "ARG WHICH"))
        lines[index : index + self.pick((0, 1))] = [added] * self.chance(0.8)

    def change_base(self):
        swap = {BUSYBOX: WITH_ENV, WITH_ENV: BUSYBOX}
        if self.chance(0.3):
            other = swap[self.current.contexts["alias"].removeprefix("docker-image://")]
            self.current.contexts["alias"] = f"docker-image://{other}"
        else:
            stage = self.pick(self.current.stages)
            stage.base = swap.get(stage.base, stage.base)

    def change_instructions(self):
        index = self.random.randrange(len(self.current.stages))
        body = self.current.stages[index].body
        at = self.random.randrange(len(body))
        if at and self.chance(0.25):
            body[at - 1], body[at] = body[at], body[at - 1]
        else:
            replaced = at < len(body) - 1 and self.chance(0.5)
            body[at : at + replaced] = [self.instruction(index)]

    def near_miss(self):
        """Edits that a normal form could wrongly take for spelling."""
        changes = (
            (r"(?im)^(ARG|ENV)(\s[A-R]=[^\s\"'\\]+)[ \t]([A-R]=)", r"\1\2\n\1 \3"),
            (r"(?im)^(ARG|ENV)(\s[A-R]=\S+)\n\1 ([A-R]=)", r"\1\2 \3"),
            (r"(?im)^ARG(\s[A-D]=\S+)$", r"ENV\1"),
            (r"ARG TARGETSTAGE$", "ARG TARGETSTAGE=final"),
            (r"--chmod=750", "--chmod=755"),
            (r"--chown=3:4 ", ""),
            (r"(?i)^ADD", "COPY"),
            (r"(?im)^(ARG\s[A-D])$", r'\1=""'),
            (r"(?im)^(ARG\s[A-D])=\S+$", r"\1"),
            (r"'\$A'", '"$A"'),
            (r"\{([A-D]):([-+])", r"{\1\2"),
            (r'"x y"', '"x  y"'),
            (r"<<EOF", "<<'EOF'"),
            (r"<<-EOF", "<<EOF"),
            (r"# kept", "# kept too"),
            (r"# kept\n\n", "# kept\n"),
            (r"(?m)^ONBUILD ", ""),
            (r"(txt|md) (/o/\d+)/$", r"\1 \2"),
        )
        places = [self.current.globals, *(stage.body for stage in self.current.stages)]
        possible = {
            (pattern, new): found
            for pattern, new in changes
            if (
                found := [(p, i) for p in places for i in range(len(p)) if re.search(pattern, p[i])]
            )
        }
        if possible:
            pattern, new = self.pick(list(possible))
            lines, index = self.pick(possible[pattern, new])
            lines[index] = re.sub(pattern, new, lines[index], count=1)
