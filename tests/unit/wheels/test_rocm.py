from __future__ import annotations

import pytest

from pinwheel.errors import InputError
from pinwheel.wheels.rocm import detect_local


def install(folder, version=None):
    (folder / ".info").mkdir(parents=True)
    if version:
        (folder / ".info/version").write_text(f"{version}\n")


def install_sdk(site, version):
    info = site / f"rocm_sdk_core-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: rocm-sdk-core\nVersion: {version}\n")
    return [str(site)]


@pytest.mark.parametrize(
    ("folder", "version", "local"),
    [
        ("rocm-7.2.0", None, "rocm720"),
        ("rocm", "7.2.4-43", "rocm724"),
        ("rocm-7.2", "7.2.4", "rocm724"),
        ("rocm/core-10.0", "10.0.0", "rocm1000"),
    ],
)
def test_one_installation(tmp_path, folder, version, local):
    install(tmp_path / folder, version)
    assert detect_local(tmp_path, []) == local


def test_one_version_seen_three_ways(tmp_path):
    install(tmp_path / "rocm-7.2.0")
    (tmp_path / "rocm").symlink_to("rocm-7.2.0")
    assert detect_local(tmp_path, install_sdk(tmp_path / "site", "7.2.0")) == "rocm720"


def test_the_pip_sdk(tmp_path):
    assert detect_local(tmp_path, install_sdk(tmp_path / "site", "10.1.0rc2")) == "rocm1010"


def test_a_link_into_another_environment(tmp_path):
    install_sdk(tmp_path / "site", "10.0.0")
    (tmp_path / "site/_rocm_sdk_devel").mkdir()
    (tmp_path / "rocm").symlink_to("site/_rocm_sdk_devel")
    assert detect_local(tmp_path, []) == "rocm1000"


def test_none(tmp_path):
    (tmp_path / "rocm").symlink_to("rocm-7.2.0")
    (tmp_path / "rocm-6.4.0.tar").touch()
    with pytest.raises(InputError, match=r"(?s)no ROCm version.*--local"):
        detect_local(tmp_path, [])


def test_several(tmp_path):
    install(tmp_path / "rocm-7.2.0")
    with pytest.raises(InputError, match=r"several.*7\.2\.0.*10\.0\.0"):
        detect_local(tmp_path, install_sdk(tmp_path / "site", "10.0.0"))


def test_two_versions_never_share_a_name(tmp_path):
    assert detect_local(tmp_path, install_sdk(tmp_path / "a", "7.11.0")) == "rocm7110"
    with pytest.raises(InputError, match="ambiguous"):
        detect_local(tmp_path, install_sdk(tmp_path / "b", "7.1.10"))
