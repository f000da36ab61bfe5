"""Runs `pants` in a copy of this repository, with stand-ins for what AMD and GitHub would serve."""

import re

from pinwheel import disk
from pinwheel.engine import contents
from pinwheel.engine.client import stored_name
from pinwheel.workspace.flavors import load_flavor
from rehearsal import images, packages
from rehearsal.repositories import make_repositories
from support.files import git, write


class Rehearsal:
    def __init__(self, pants, engine, served, url):
        self.pants, self.url, root = pants, url, pants.root
        files = sorted(root.glob("docker/flavors/rocm*.toml"))
        self.flavors = {path.stem: load_flavor(path.name, path.read_bytes()) for path in files}
        for flavor in self.flavors.values():
            _write_indexes(served / "python", flavor)
        self.repositories, aiter_commits = make_repositories(root.parent / "git", served, url)
        _point_pins_at(root, self.repositories)
        _replace_aiter_commits(root, aiter_commits)

        # The machine's own store has this one's packages, from `./pants package ::`.
        machine = f"--pinwheel-cache-dir={disk.default_cache()}"
        pants(machine, "package", "//:rocm#rocm-debian/debian724")
        toolchain = pants.digest("rocm@rocm-debian.debian724")
        engine.run("tag", stored_name(toolchain), images.TOOLCHAIN)
        images.write_context(root / "stand-ins")
        self._stand_ins = {}
        dockerfile = f"FROM {self._stand_in('repositories')}\n"
        with contents.output_of(engine, dockerfile, root.parent) as tar:
            for member in filter(lambda member: member.isreg(), tar):
                write(served, {member.name: tar.extractfile(member).read()})

    def attempt(self, flavor, *command, **args):
        """Runs a goal for a flavor, at the repositories' latest commits."""
        own = self.flavors[flavor].args
        base = "plain" if own.get("ROCM_SETUP") == "pip-sdk" else "vendor"
        # The flavor binds its base, so no build arg can replace that.
        file = self.pants.root / f"docker/flavors/{flavor}.toml"
        line = f'base = "{self._stand_in(base)}"'
        file.write_text(re.sub(r"(?m)^base = .*", line, file.read_text()))
        given = {
            "GO_IMAGE": self._stand_in("go", args.get("ENABLE_MOONCAKE") != "0"),
            "RUST_IMAGE": self._stand_in("rust", args.get("ENABLE_RUST") != "0"),
            "IMAGE_TOOLS": "tabulate",
            "BROADCOM_URL": f"{self.url}/broadcom",
            "RADEON_URL": f"{self.url}/radeon",
            **{f"{kind}_INDEX_URL": f"{self.url}/python" for kind in ("ROCM", "TORCH", "TRITON")},
            **self._pin_args(),
        }
        dockerfile = (self.pants.root / "docker/rocm.Dockerfile").read_text()
        remote = set(re.findall(r"^ARG (\w+_URL)=\S*://", dockerfile, re.MULTILINE))
        remote.update(name for name, value in own.items() if "://" in value)
        assert remote <= given.keys(), "tests reach no vendor's server"
        flags = (f"--pinwheel-build-args={name}={value}" for name, value in (given | args).items())
        # SGLang's stand-in is at a branch, which gives the images' tags no version.
        chosen = (f"--pinwheel-flavors={flavor}", "--pinwheel-version=0.1.0")
        return self.pants.attempt(*chosen, *flags, *command)

    def __call__(self, flavor, *command, **args):
        outcome = self.attempt(flavor, *command, **args)
        assert outcome.status == 0, outcome.stdout + outcome.stderr
        return outcome

    def _pin_args(self):
        args = {}
        for pin in self.pants.root.glob("3rdparty/*/pin.toml"):
            names = dict(re.findall(r'^(commit|repo) = "([A-Z_]+)"', pin.read_text(), re.MULTILINE))
            if names:
                repo = self.repositories[pin.parent.name]
                args[names["repo"]] = repo
                if pin.parent.name != "aiter":  # A build arg would hide gfx1250's own commit.
                    args[names["commit"]] = git(repo, "rev-parse", "HEAD")
        return args

    def _stand_in(self, stage, needed=True):
        if needed and stage not in self._stand_ins:
            self.pants("package", f"stand-ins:s#{stage}")
            self._stand_ins[stage] = stored_name(self.pants.digest(f"stand-ins.s@{stage}"))
        return self._stand_ins[stage] if needed else f"localhost/no-{stage}"


def _point_pins_at(root, repositories):
    """Locking reads a pin's own repository, whatever the build args say."""
    for name, repo in repositories.items():
        git(repo, "tag", "v0.1.0", git(repo, "rev-list", "--max-parents=0", "HEAD"))
        pin = root / f"3rdparty/{name}/pin.toml"
        own = {"repo": repo, "ref": git(repo, "branch", "--show-current")}
        own["commit"] = git(repo, "rev-parse", "HEAD")
        fields, bracket, tables = pin.read_text().partition("\n[")
        for field, value in own.items():
            fields = re.sub(rf"(?m)^{field} = .*", f'{field} = "{value}"', fields)
        pin.write_text(fields + bracket + tables)


def _replace_aiter_commits(root, commits):
    """Each commit of AITER that the pin and the flavors name becomes the stand-in's."""
    pin = root / "3rdparty/aiter/pin.toml"
    text = re.sub(r'(?m)^commit = "[0-9a-f]+"', f'commit = "{commits.pinned}"', pin.read_text())
    pin.write_text(re.sub(r"(?m)^cherry_picks = .*", f'cherry_picks = ["{commits.picked}"]', text))
    for flavor in root.glob("docker/flavors/rocm*.toml"):
        reverts = iter(commits.reverted)
        text = re.sub(r'(?m)^commit = ".*"', f'commit = "{commits.gfx1250}"', flavor.read_text())
        flavor.write_text(re.sub(r'"[0-9a-f]{9}"', lambda _, r=reverts: f'"{next(r)[:9]}"', text))


def _write_indexes(folder, flavor):
    torch = flavor.args.get("TORCH_PACKAGES", "").split()
    if version := flavor.args.get("ROCM_SDK_VERSION"):
        packages.pip_sdk(folder, version, torch, flavor.architectures)
    elif torch:
        packages.torch_stack(folder, torch, "triton-rocm==3.6.0")
    packages.triton_stack(folder, flavor.args.get("TRITON_PACKAGES", "").split())
