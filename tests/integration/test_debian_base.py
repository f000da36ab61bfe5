"""The locked Debian base, on a host that has nothing of Debian's."""

import re
import shutil
import sys

from pinwheel import disk
from pinwheel.engine import debian
from support import observed
from support.files import write
from support.slow import full
from support.team import empty

BASE = f"{debian.BOOTSTRAP_REPOSITORY}:trixie"
DEBIANS_OWN = ("apt-get", "apt-config", "dpkg", "dpkg-deb", "perl")
# Devices and files that a container gets anyway, and the notes of apt and dpkg.
INCIDENTAL = re.compile(
    r"\.$|dev/|etc/(host|resolv)|var/(cache|lib/apt|log)/|var/lib/dpkg/(available|.*-old)"
)


def without_debian(machine, tmp_path, *args, status=0, **env):
    """Runs Pinwheel in a mount namespace, in which the host is of another kind."""
    hidden = [path for name in DEBIANS_OWN if (path := shutil.which(name))]
    write(tmp_path, {"os-release": "ID=fedora"})
    script = f"mount --bind {tmp_path}/os-release /etc/os-release"
    script += "".join(f"; mount --bind /dev/null {path}" for path in hidden)
    script += "; ! test -e /usr/share/python-apt || mount -t tmpfs none /usr/share/python-apt"
    argv = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", sys.executable]
    return machine.run(*argv, "-m", "pinwheel", *args, status=status, **env)


@full
def test_it_is_made_with_no_apt_and_no_dpkg_as_mmdebstrap_makes_it(team_machine, team, tmp_path):
    write(team_machine.folder, {"Dockerfile": f"FROM {BASE}"})
    team_machine.pinwheel("lock", "Dockerfile")
    team_machine.built()
    listing = ("images", f"--filter=reference={BASE}-locked-*", "--format={{.ID}}")
    (on_debian,) = team.one.run(*listing).split()
    disk.remove_tree(team_machine.cache)
    empty(team.one)
    build = ("build", f"--output=type=tar,dest={tmp_path}/ours.tar", ".")
    assert (
        "PINWHEEL_DEBIAN_MIRROR" in without_debian(team_machine, tmp_path, *build, status=2).stderr
    )
    without_debian(team_machine, tmp_path, *build, PINWHEEL_DEBIAN_MIRROR=debian.mirror())
    assert team.one.run(*listing).split() == [on_debian]

    with (tmp_path / "log").open("wb") as log:
        debian.bootstrap("trixie", disk.default_cache(), tmp_path / "theirs.tar", log)

    def files(name):
        found = observed.files_in((tmp_path / name).read_bytes()).items()
        return {
            path.removeprefix("./"): (*entry[:4], entry[4].removeprefix("./"), *entry[5:])
            for path, entry in found
            if not INCIDENTAL.match(path.removeprefix("./"))
        }

    ours, theirs = files("ours.tar"), files("theirs.tar")
    assert {path for path in {*ours, *theirs} if ours.get(path) != theirs.get(path)} == set()
