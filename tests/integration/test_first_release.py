"""docs/first-release.md as it is written: a bump, a release, a promotion and a prune."""

from support import tutorial
from support.engines import PYTHON
from support.files import GIT_ENV, ROOT
from support.installers import install
from support.registry import Registry
from support.servers import serve_folder


def test_the_page_releases_an_image_and_a_wheel_with_the_command_alone(machine, tmp_path, nonce):
    page = (ROOT / "docs/first-release.md").read_text().replace("python:3.12-slim", PYTHON)
    page = page.replace("ENV PYTHONPATH", f"LABEL nonce={nonce}\nENV PYTHONPATH")
    with Registry(tmp_path / "registry") as registry:
        page = page.replace("localhost:5000", registry.host)
        tutorial.follow(page, machine.folder, {**GIT_ENV, **machine.env})
        repository = registry.repository("app")
        assert repository.digest("stable") == repository.digest("1.1")
        said = machine.docker(
            "run", "--rm", f"{registry.host}/app:stable", "cat", "/opt/lib/kernels.py"
        )
    assert said.stdout == "VERSION = '1.1'"
    with serve_folder(machine.folder / "images/site") as url:
        install("pip", f"{url}/rocm1000", "kernels==1.1+rocm1000", tmp_path / "installed")
    assert (tmp_path / "installed/kernels.py").read_text() == said.stdout
