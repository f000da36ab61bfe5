"""The same bytes on two empty engines."""

from pinwheel.engine import containers
from pinwheel.engine.client import stored_name
from pinwheel.execute.session import Session
from pinwheel.execute.stage_wheels import WheelSpec, build_wheel
from support.building import Workspace
from support.engines import PYTHON, private_engine
from support.files import write
from support.wheel_script import MAKE_WHEEL

DOCKERFILE = f"""
    FROM {PYTHON} AS build
    ARG SOURCE_DATE_EPOCH
    COPY make_wheel.py /
    RUN --network=none python3 make_wheel.py && python3 -m zipfile -e *.whl /out && python3 -m compileall /out
    FROM scratch AS wheel
    COPY --from=build /*.whl /
    FROM scratch AS files
    COPY --from=build /out/ /out/
    FROM {PYTHON} AS image
    COPY --link --from=files / /
"""


def test_two_empty_engines_give_the_same_wheel_and_manifest(engine, tmp_path):
    results, base = [], engine.image(PYTHON).id
    for name in ("one", "two"):
        with private_engine(tmp_path / name / "cache") as private:
            private.start()
            containers.send(engine, private.engine, base)
            private.engine.run("tag", stored_name(base), PYTHON)
            workspace = Workspace(tmp_path / name, private.engine)
            write(workspace.root, {"Dockerfile": DOCKERFILE, "make_wheel.py": MAKE_WHEEL})
            args = {"SOURCE_DATE_EPOCH": "315532800"}
            image, stage = (workspace.build(target, args) for target in ("image", "wheel"))
            session, spec = (
                Session(workspace.settings, private.engine),
                WheelSpec("", "r1", (), None),
            )
            wheel = build_wheel(session, spec, stage.identity, tmp_path / name / "out")
            results.append((image.identity, wheel.identity))

            run = ("run", "--rm", "--network=none", "--workdir=/out", stored_name(image.identity))
            said = private.engine.attempt(*run, "python3", "-v", "-c", "import k").stderr
            assert "matches /out/k/__init__.py" in said, "its bytecode cache is valid"
    assert results[0] == results[1]
