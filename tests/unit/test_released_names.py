"""A program written against release 5fcd5df keeps working. released_names.txt is never edited."""

import os
import subprocess
import sys

from support import released_names
from support.files import ROOT

ENV = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


def python(*args):
    """A process of its own, since an old import adds the old names to today's modules."""
    done = subprocess.run([sys.executable, *args], env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_path_name_and_signature_is_there():
    # These arguments have new names, and the next test passes them by their old ones.
    assert python(released_names.__file__, ROOT / "tests/unit/released_names.txt", "pinwheel") == [
        "pinwheel.release.building.build(order)",
        "pinwheel.release.installed.build_and_compare(order)",
        "pinwheel.release.stages.build_stage(order=)",
        "pinwheel.release.survey.Survey(present)",
    ]


def test_old_names_of_arguments_and_old_paths_reach_todays_code():
    program = """if True:
        import pickle, pinwheel.builds.stages, pinwheel.release.stages
        from pinwheel.release import building, installed, stages, survey
        assert stages is pinwheel.builds.stages is pinwheel.release.stages
        assert pickle.loads(pickle.dumps(stages.build_stage)) is stages.build_stage
        print(survey.Survey(None, None, "", present={"a": 1}, priorities={}).present)
        for call in (
            lambda: stages.build_stage(None, None, "", {}, order=building.Order()),
            lambda: installed.build_and_compare(None, None, "", {}, order=None, locked=None),
            lambda: building.build(None, None, None, None, order=None, scratch=None),
        ):
            try:
                call()
            except AttributeError:  # Of the None that stands for a session or a unit.
                print("called")
    """
    assert python("-c", program) == ["{'a': 1}", "called", "called", "called"]
