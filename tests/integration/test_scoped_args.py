"""Which RUN steps get an ARG, on real BuildKit."""

import shutil

from support.building import plain_build
from support.cli import pinwheel
from support.engines import BUSYBOX
from support.files import commit, write
from support.monolith import MONOLITH


def test_a_bump_reruns_only_its_step_and_those_below(engine, workspace, nonce):
    write(workspace.root, {"Dockerfile": MONOLITH, "src/k.c": "kernel"})
    args = {"BASE": BUSYBOX, "AITER_COMMIT": nonce}
    workspace.build(args=args)
    workspace.build(args={**args, "MORI_COMMIT": "m2"})
    assert workspace.ran == ["aiter", "kernel", "mori", "nixl"]

    scoped = {"scoped_args": ("MORI_COMMIT",)}
    workspace.build(args=args, **scoped)
    bumped = workspace.build(args={**args, "MORI_COMMIT": "m3"}, **scoped)
    assert workspace.ran == ["mori", "nixl"]

    flags = [f"--build-arg={name}={value}" for name, value in args.items()]
    plain = plain_build(engine, workspace.root, *flags, "--build-arg=MORI_COMMIT=m3")
    assert plain["nixl"][-1] == b"n1 m3\n"
    assert workspace.files(bumped) == plain


# Each reads the ARG in a way that the Dockerfile's text does not show.
HIDDEN_READERS = """
    FROM {base} AS tools
    RUN printf 'echo "$%s_%s"' BASE COMMIT > /tool
    FROM tools
    ARG ARCHIVE_COMMIT=a1 BASE_COMMIT=b1 COMPUTED_REF=c1 LISTED_TAG=l1 PINNED_COMMIT
    ADD source.tar.gz /source
    RUN mkdir /out && sh /source/build.sh > /out/archive
    RUN sh /tool > /out/base
    RUN name=COMPUTED && eval echo "\\$${{name}}_REF" > /out/computed
    RUN env | grep -e LISTED -e PINNED | sort > /out/listed
    LABEL revision="$ARCHIVE_COMMIT $BASE_COMMIT $COMPUTED_REF $LISTED_TAG $PINNED_COMMIT"
    FROM scratch
    COPY --from=1 /out /
"""


def test_no_default_withholds_an_arg_from_a_run(engine, docker_env, tmp_path, monkeypatch):
    for name, value in {**docker_env, "PINWHEEL_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    head = commit(tmp_path / "lib", {"a": ""})
    pin = f'repo = "{tmp_path}/lib"\ncommit = "{head}"\n[args]\ncommit = "PINNED_COMMIT"\n'
    files = {"Dockerfile": HIDDEN_READERS.format(base=BUSYBOX), "3rdparty/lib/pin.toml": pin}
    commit(root := tmp_path / "repo", files)
    script = write(tmp_path / "source", {"build.sh": 'echo "$ARCHIVE_COMMIT"'})
    shutil.make_archive(root / "source", "gztar", script)
    plain = plain_build(engine, root, f"--build-arg=PINNED_COMMIT={head}")
    expected = {name: entry[-1].decode() for name, entry in plain.items()}
    assert "".join(expected.values()).split() == [
        *("a1", "b1", "c1", "LISTED_TAG=l1", f"PINNED_COMMIT={head}")
    ]

    monkeypatch.chdir(root)
    said = pinwheel("fix", "Dockerfile").stderr
    assert said.count("--scoped-arg=") == 5
    pinwheel("build", ".", f"--output={tmp_path}/out")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == expected
