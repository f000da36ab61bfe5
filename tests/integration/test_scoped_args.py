"""A bump of a scoped pin in one long stage, on real BuildKit."""

from support.building import plain_build
from support.engines import BUSYBOX
from support.files import write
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
