"""Random multi-stage Dockerfiles with their contexts and build args.

Names and values come from small pools, so that scopes collide and edits are often near misses.
Each stage leaves what it saw under /o, and later stages collect that.
"""

import io
import itertools
import json
import tarfile

from support.build_cases import Case, Stage
from support.engines import BUSYBOX

WITH_ENV = "localhost/pinwheel-test/with-env:1"
WITH_ENV_DOCKERFILE = f"FROM {BUSYBOX}\nENV A=base-a C=base-c DIR=lib\nWORKDIR /o/base\n"

NAMES = ("A", "B", "C", "D")
_AUTOMATIC = ("TARGETARCH", "TARGETPLATFORM", "BUILDOS", "TARGETVARIANT", "TARGETSTAGE")
GIVEN = ("", "1", "a-b-a", "x y", "it's", '"q"', "$B", "b\\", "`", "é", "one\ntwo", "#")
_LITERALS = ("1", "2", "a-b-a", "a.b.c", '""', '"x y"', "'$A'", "x\\ y", "\\$B", "'a\\b'", "é")
_OPERATORS = (":-d", "-d", ":+p", "+p", "#*-", "##*-", "%-*", "%%-*", "#?", "/a/z", "//a/z")
_FOLDERS = ("src", "lib", "src/sub")
_SOURCES = (
    *("a.txt", "b.md", "src", "src/", "./lib/.", "/src/sub", "../lib", "src/sub/../m.c", "empty"),
    *("*.txt", "?.*", "src/*.c", "[a-b].*", "[^a].md", "s*/s*", "*/*.c", "**/*.h", "li*", "none*"),
    *("link", "link/m.c", "link/*.c", "file-link", "lib/up", "lib/up/n.h", "src[^x]*.c", "*-link"),
    *("s?c/a[*]b", "l*/n.h", "src[.-0]sub"),
)
_MOUNTED = ("src", "lib", "/src/sub", "link", "a.txt", "file-link", "lib/up", "empty", "sp ace.txt")
LINK_TARGETS = {
    "link": ("src", "./src/", "/src", "lib/../src", "../src", "lib"),
    "file-link": ("a.txt", "b.md", "link/m.c", "/lib/m.c"),
    "lib/up": ("../src/sub", "/src/sub", "../link/sub"),
    "src/dangling": ("nowhere", "../a.txt", "/etc/passwd"),
}
_IGNORED = (
    *("*.md", "**/*.log", "src/*.log", "**/x.*", "c.*", "/lib/k.c", "lib/d/", "src/sub/*", "lib/*"),
    *("!b.md", "!**/n.h", "!src/x.log", "!lib/m.c", "!lib/up", "# src", "", "**/o.?", "src/n*"),
    *("src/a\\d", "src/a^*", "src/a\\*b", "**.log", "/!c.md", " src/[x-y].log "),
)
IGNORE_FILES = (".dockerignore", "Dockerfile.dockerignore", "extra/.dockerignore")
_HEADS = ("# escape={}\n", "\ufeff#\tESCAPE = {} \n", "# escape={}\n# check=skip=all\n\n")
_LIST_MOUNT = "find /m -exec stat -c '%N %a' {} + -type f -exec md5sum {} + | sort"
_SHOW_ENV = "env | grep -v -e ^OTEL -e ^TRACE | sort"  # BuildKit adds its own tracing ids.


def archive(content):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        member = tarfile.TarInfo("packed")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return out.getvalue()


class Generator:
    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.numbers = itertools.count()

    def chance(self, share):
        return self.random.random() < share

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def case(self):
        case = self.current = Case(self.pick("\\\\`"), narrow=self.chance(0.6))
        # A directive below a comment is a comment.
        case.head = self.pick(_HEADS + ("", "", "# late\n# escape=`\n") * (case.escape == "\\"))
        case.newline = "\r\n" if self.chance(0.1) else "\n"
        self.fill_context()
        case.globals = [f"ARG BASE={self.pick((BUSYBOX, WITH_ENV))}", "ARG PICK=0"]
        case.globals += [self.arg() for _ in range(self.random.randint(0, 3))]
        case.args = {name: self.pick(GIVEN) for name in NAMES if self.chance(0.2)}
        images = {"alias": WITH_ENV, "alias2": BUSYBOX}
        case.contexts = {"extra": "extra", **{n: f"docker-image://{i}" for n, i in images.items()}}
        count = self.random.randint(2, 4)
        for index in range(count):
            name = self.pick((f"s{index}", f"s{index}", f"S{index}", "" if index else "s0"))
            self.add_stage(index, case.target if index == count - 1 else name)
        if not case.narrow and self.chance(0.25):
            has_shell = case.stages[0].has_shell
            case.contexts["s0"] = f"docker-image://{WITH_ENV}" if has_shell else "extra"
        return case

    def fill_context(self):
        files = self.current.files
        for name in (*_FOLDERS, "empty", "extra", "extra/in", "extra/o"):
            files[name] = ("folder", 0o755, b"")
        for name in ("a.txt", "b.md", "sp ace.txt", "src/m.c", "src/y.log", "src/sub/n.h"):
            files[name] = self.file()
        for name in ("lib/m.c", "extra/x", "extra/in/y", "extra/in/z"):
            files[name] = self.file()
        files["pack.tar"] = ("file", 0o644, archive(b"0"))
        for name, targets in LINK_TARGETS.items():
            files[name] = ("link", 0o777, self.pick(targets[:3]))
        for name in IGNORE_FILES:
            if self.chance(0.4):
                files[name] = self.ignore_file(name)

    def file(self):
        # All of one size, as in the trap that BuildKit falls into.
        return ("file", self.pick((0o644, 0o644, 0o755)), b"%06d" % next(self.numbers))

    def ignore_file(self, name):
        pool = ("in/z", "in/*", "!in/y", "**/y") if name.startswith("extra") else _IGNORED
        lines = self.random.sample(pool, self.random.randint(0, 4))
        return ("file", 0o644, self.pick(("\n", "\r\n")).join(lines).encode())

    def add_stage(self, index, name):
        stages = self.current.stages
        parents = [stage for stage in stages if stage.name]
        if parents and self.chance(0.6):
            parent = parents[-1]
            base = parent.name.lower()
            if base == "s0":
                either = ["${WHICH-s0}${WHICH+alias}"] * (not self.current.narrow)
                base = self.pick((base, "s${PICK}", "s${NONE:-0}", *either))
            stage = Stage(base, name, parent.has_shell)
        else:
            parent = None
            images = (BUSYBOX, WITH_ENV, "$BASE", "alias", f"--platform=$BUILDPLATFORM {BUSYBOX}")
            empty = ("scratch", "scratch" if self.current.narrow else "extra")
            base = self.pick((*images, "alias${WHICH+2}", *empty))
            stage = Stage(base, name, base not in empty)
        stages.append(stage)
        if index and parent is not stages[index - 1]:
            stage.body.append(f"COPY --from={self.reference(index - 1)} /o /o/from{index}/")
        stage.body += [self.instruction(index) for _ in range(self.random.randint(1, 3))]
        stage.body.insert(self.random.randint(0, len(stage.body)), self.arg())
        shows = stage.has_shell and (name == self.current.target or self.chance(0.4))
        stage.body.append(self.run(_SHOW_ENV) if shows else self.inline_file())

    def reference(self, index, by_number=True):
        name = self.current.stages[index].name
        spellings = [name, name.upper()] * bool(name) + [str(index)] * by_number
        return self.pick(spellings or ["extra"])

    def out(self):
        return f"/o/{next(self.numbers)}"

    def instruction(self, index):
        shell = self.current.stages[index].has_shell
        makers = {
            self.arg: 4,
            self.env: 3,
            self.copy: 7,
            lambda: self.copy_by_variable(shell): 3,
            self.inline_file: 1,
            self.setting: 1,
            lambda: self.copy_from(index): 1.5,
            lambda: self.mount(index): 2 * shell,
            lambda: self.run('echo "$A:${B-unset}"  $C'): shell,
            lambda: self.trigger(shell): 1.5,
        }
        return self.weighted(makers)()

    def word(self, depth=0):
        name = self.pick(NAMES)
        forms = [
            lambda: self.pick(_LITERALS),
            lambda: self.pick(_LITERALS),
            lambda: self.pick((f"${name}", f"${{{name}}}-a", f'"${name} "')),
            lambda: f"${{{name}{self.pick(_OPERATORS)}}}",
            lambda: f"${{{name}{self.pick((':-', ':+', '//a/'))}${self.pick(NAMES)}}}",
            lambda: self.word(1) + self.word(1),
        ]
        return self.pick(forms[: len(forms) - depth])()

    def joined(self, *parts):
        gaps = (" ",) * 6 + ("\t", " \\\n  ", " \\ \n# it's a comment \\\n\n  ")
        keyword = self.pick((parts[0], parts[0], parts[0].lower()))
        return keyword + "".join(self.pick(gaps) + part for part in parts[1:] if part)

    def arg(self):
        if self.chance(0.1):
            return f"ARG {self.pick(_AUTOMATIC)}"
        names = self.random.sample(NAMES, self.pick((1, 1, 1, 1, 2, 3)))
        return self.joined("ARG", *(n if self.chance(0.3) else f"{n}={self.word()}" for n in names))

    def env(self):
        if self.chance(0.2):
            return f"ENV {self.pick(NAMES)} {self.word()}  {self.word()}"
        names = self.random.sample(NAMES, self.pick((1, 2)))
        return self.joined("ENV", *(f"{name}={self.word()}" for name in names))

    def setting(self):
        choices = (
            f"WORKDIR {self.out()}",
            "WORKDIR w${A:+x}",
            f"LABEL l={self.word()}",
            "USER 0:0",
        )
        return self.pick((*choices, 'SHELL ["/bin/sh", "-ec"]', "EXPOSE 80", 'CMD ["a"]'))

    def copy(self):
        wide = () if self.current.narrow else (".", "./", "*", "/", "${DIR:-src}", "$NONE/")
        sources = self.random.sample(_SOURCES + wide * 2, self.pick((1, 1, 1, 2)))
        keyword = self.pick(("COPY", "COPY", "ADD"))
        if keyword == "ADD" and self.chance(0.3):
            sources = ["pack.tar"]
        flag = self.pick(("",) * 6 + ("--link", "--chmod=750", "--chown=3:4"))
        destination = self.pick((self.out(), self.out(), f"{self.out()}${{A:+a}}", "rel")) + "/"
        if self.chance(0.2):
            sources = self.pick((sources, ["sp ace.txt"]))
            return self.joined(keyword, flag, json.dumps([*sources, destination]))
        return self.joined(keyword, flag, *sources, destination)

    def copy_by_variable(self, has_shell):
        """Every operator decides a path, which Pinwheel must work out for itself."""
        one, other = self.random.sample(("src", "lib"), 2)
        values, source = self.pick(
            (
                (f"P={one}", self.pick(("$P", "${P}/m.c", '"$P"', "${P:?}", "${P?no}"))),
                (f"P={one}", self.pick((f"${{P:-{other}}}", f"${{P:+{other}}}"))),
                ('P=""', self.pick((f"${{P:-{one}}}", f"${{P-{other}/}}{one}", f"${{P+{one}}}"))),
                (
                    f"P={one}-x-{other}",
                    self.pick(("${P##*-}", "${P%%-*}", "${P#*-x-}", "${P%-x*}")),
                ),
                (f"P={one}-x-x", self.pick(("${P//-x/}", "${P/-*/}"))),
                (f"P={one}x Q='$q'", "${P//x/$Q}"),
                (f"P={one} Q='$0'", "${P//?/$Q}"),
            )
        )
        lines = [f"{self.pick(('ARG', 'ENV'))} {values}"]
        if self.chance(0.3):
            # Whether R sees the P beside it depends on the keyword, and for ARG on the release.
            lines.append(f"{self.pick(('ARG', 'ENV'))} P={other} R={source}")
            source = "$R"
        if has_shell and "/m.c" not in source and self.chance(0.2):
            return "\n".join([*lines, self.run(_LIST_MOUNT, f"--mount=source={source},target=/m")])
        return "\n".join([*lines, f"COPY {source} {self.out()}/"])

    def copy_from(self, index):
        if index and self.chance(0.5):
            return f"COPY --from={self.reference(self.random.randrange(index))} /o {self.out()}/"
        if self.chance(0.2):
            return f"COPY --from={self.pick(('alias', BUSYBOX))} /o* /tmp {self.out()}/"
        return f"COPY --from=extra {self.pick(('x', 'in', 'i*', 'in/*'))} {self.out()}/"

    def inline_file(self):
        opening = self.pick(("<<EOF", "<<EOF", "<<-EOF", '<<"EOF"'))
        seen = " ".join(f"${{{name}-unset}}" for name in (*NAMES, *_AUTOMATIC))
        return f"COPY {opening} {self.out()}\n\t# kept\n\n{seen}\nEOF"

    def run(self, command, *flags):
        out = self.out()
        script = f"mkdir -p /o && ({command}) > {out}"
        continued = script.replace(" && ", " \\\n# why\n && ")
        unquoted = script.replace('"', "")
        start = self.joined("RUN", *flags, self.pick(("", "--network=none")))
        forms = [script, continued, json.dumps(["sh", "-c", unquoted]), f"<<EOF\n{script}\nEOF"]
        if self.current.newline == "\n":  # A heredoc keeps its CR, which these can't bear.
            forms.append(f"<<-'END'\n#!/bin/sh\n\t{script}\n\tEND")
            forms.append(f"{script} && cat <<ONE <<TWO >> {out}\n1\nONE\n# kept $A\nTWO")
        return f"{start} {self.pick(forms)}"

    def mount(self, index):
        stage = self.reference(self.random.randrange(index), by_number=False) if index else "extra"
        source = "in" if stage == "extra" else "o"
        options = self.pick(
            (
                f'type=bind,source="{self.pick(_MOUNTED)}"',
                f"'src={self.pick(_MOUNTED)}',rw",
                "source=src" if self.current.narrow else "type=bind",
                f"from={stage},source={source}",
                f"type=cache,from={stage},source={source},ro",
                "type=bind,from=extra,source=in",
                self.pick(("type=tmpfs", "type=cache,ro,id=property-test")),
                self.pick(("type=secret,id=none", "type=ssh")),
            )
        )
        return self.run(_LIST_MOUNT, f"--mount={options},target=/m")

    def trigger(self, has_shell):
        makers = [self.arg, self.env, self.copy, self.inline_file]
        makers += [lambda: f"RUN mkdir -p /o && {_SHOW_ENV} >> /o/triggered"] * has_shell
        return f"ONBUILD {self.pick(makers)()}"
