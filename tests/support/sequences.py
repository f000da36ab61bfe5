"""Two machines that build one project through Pants, each image held against plain Docker's."""

import io
import json
import shutil
import subprocess
import tarfile
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager

from support.building import plain_build
from support.disks import own_disk
from support.engines import BUSYBOX, as_users_docker, private_engine
from support.files import write
from support.nested import Pants
from support.servers import serve_folder
from support.team import empty, new_team, prune_build_cache

REPOSITORY = "localhost/sequence"
TAG = f"{REPOSITORY}:1"


class Machine:
    def __init__(self, home, engine, team):
        env = {**as_users_docker(engine, home / "docker"), "PANTS_PINWHEEL_ENGINE": "system"}
        team.registry.log_in(home / "docker")
        self.engine, self.root = engine, home / "checkout"
        self.pants = Pants(self.root, home / "state", env).configure("shared_store_write = true")

    def wipe(self):
        empty(self.engine)
        shutil.rmtree(self.pants.state / "pinwheel", ignore_errors=True)


class World:
    def __init__(self, folder, engine, stack):
        self.folder, self.team = folder, stack.enter_context(new_team(folder / "team"))
        disk = stack.enter_context(own_disk(folder / "oracle", "2g"))
        private = stack.enter_context(private_engine(disk))
        private.start()
        self.oracle = private.engine
        self.machines = [
            Machine(folder / name, getattr(self.team, name), self.team) for name in ("one", "two")
        ]
        for machine in self.machines:
            stack.enter_context(machine.pants)
        self.mirror = stack.enter_context(serve_folder(write(folder / "mirror", {"file": "0"})))
        self.base = f"{self.team.registry.host}/bases/prebuilt:1"
        text = f"FROM {BUSYBOX}\nRUN --network=none echo old > /prebuilt && touch -d 2020-01-01 /prebuilt"
        context = write(folder / "base", {"Dockerfile": text})
        output = f"--output=type=image,name={self.base},oci-mediatypes=true"
        argv = [*engine.buildx, "build", "--quiet", "--provenance=false", output]
        subprocess.run([*argv, context], env=engine.env, check=True, capture_output=True)
        engine.run("push", self.base)
        engine.run("rmi", self.base)

    def serve(self, download):
        (self.folder / "mirror/file").write_text(str(download))


@contextmanager
def new_world(folder, engine):
    with ExitStack() as stack:
        yield World(folder, engine, stack)


class Sequence:
    """One project on empty machines, with an empty shared store."""

    def __init__(self, world, project):
        self.world, self.project, self.rng = world, project, project.rng
        self.machine, self.states, self.log = world.machines[0], [project.first], []
        self.store = world.team.new_store()["shared_store"]
        self.counts = Counter()
        self.expected, self.images = {}, {}
        self.download = 0  # What the mirror serves. It moves only just before a refresh.
        self.downloads = {}  # For each machine and each A and B, the one that it last had.

    def __enter__(self):
        for machine in self.world.machines:
            machine.wipe()
            write(machine.root, {"BUILD": self.project.build_file(REPOSITORY)})
            machine.pants.env["PANTS_PINWHEEL_SHARED_STORE"] = self.store
        empty(self.world.oracle)
        self.world.oracle.run("pull", self.world.base)
        self.step("start")
        return self

    def __exit__(self, *_):
        for machine in self.world.machines:
            self.project.clear(machine.root)

    @property
    def state(self):
        return self.states[-1]

    def random_step(self):
        rng, project = self.rng, self.project
        moves = ("edit", "revert", "refresh", "prune", "switch", "docker")
        move = rng.choices(moves, (8, 5, 1 if project.mirror else 0, 2, 3, 1))[0]
        if move == "edit":
            self.step(*project.edit(self.state))
        elif move == "revert":
            self.step(*project.revert(self.state, rng.choice(self.states[-8:])))
        elif move == "refresh":
            self.refresh(rng.choice(("Deps", "deps", "//:s#deps", "Deps,deps")))
        elif move == "prune":
            self.prune(rng.choice(("store", "shared store", "steps", "mounts", "tag", "all")))
        elif move == "docker":
            self.build_with_docker()
        else:
            self.switch()

    def refresh(self, name):
        self.download += 1
        self.step(f"refresh {name}", flags=[f"--pinwheel-refresh={name}"])

    def prune(self, what):
        machine = self.machine
        if what == "steps":
            machine.engine.run("builder", "prune", "--all", "--force")
        elif what == "mounts":
            prune_build_cache(machine.engine, "--filter=type=exec.cachemount")
        elif what == "tag":
            machine.engine.attempt("rmi", TAG)
        elif what == "all":
            machine.wipe()
        else:
            machine.pants("store", "--max-size=0", *(["--shared"] if "shared" in what else []))
        self.step(f"prune {what}")

    def build_with_docker(self):
        """Of the same checkout on the same engine, whose cache then has other runs of each step."""
        plain_build(self.machine.engine, self.machine.root, "--no-cache")
        self.step(*self.project.edit(self.state))

    def switch(self):
        self.machine = next(other for other in self.world.machines if other is not self.machine)
        self.step("switch")

    def step(self, name, state=None, flags=()):
        self.states.append(state or self.state)
        self.log.append(name)
        self.project.check_out(self.state, self.machine.root)
        self.world.serve(self.download)
        outcome = self.machine.pants(*flags, "package", "//:image")
        self.counts.update([name.split()[0], "steps", *(["misses"] if outcome.built else [])])
        got = self.image_files()
        download = int(got["out/download"][-1]) if self.project.mirror else 0
        assert self.may_have(download, bool(flags)), f"download {download} in {self}"
        assert got == self.dockers_files(download), str(self)

    def may_have(self, download, is_refresh):
        """An open stage's download is in no key, so one that was stored for it may come back."""
        known = self.downloads.setdefault((self.state.args["A"], self.state.args["B"]), {})
        allowed = {self.download}
        if not is_refresh:
            allowed |= {old for old in known.values() if old >= known.get(self.machine, 0)}
        known[self.machine] = known[download] = download
        return download in allowed

    def image_files(self):
        """What `docker run` of the tag would run, or else a pull of the digest in dist/."""
        engine = self.machine.engine
        described = json.loads((self.machine.root / "dist/image.image.json").read_text())
        image = engine.image(TAG)
        assert image or described["place"] != "engine", f"no tag in {self}"
        if image is None:
            engine = self.world.oracle
        name, digest = (TAG, image.id) if image else (described["place"], described["digest"])
        if digest not in self.images:
            argv = [engine.docker, "run", "--rm", "--network=none", name, "tar", "c", "-C/", "out"]
            data = subprocess.run(argv, env=engine.env, check=True, capture_output=True).stdout
            with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                files = {m.name: (m.type, m.mode, m.uid, m.linkname, _content(tar, m)) for m in tar}
            # Of two hard links, BuildKit's archive has the later name as the link, and tar's either.
            for path, link in list(files.items()):
                if link[0] == tarfile.LNKTYPE and path < link[3]:
                    files[path], files[link[3]] = files[link[3]], (*link[:3], path, b"")
            self.images[digest] = files
        return self.images[digest]

    def dockers_files(self, download):
        key = (self.state.inputs, download)
        if key not in self.expected:
            self.world.serve(download)
            # Under a name that it knows, BuildKit would miss an edit that keeps size and time.
            copy = self.world.folder / uuid.uuid4().hex
            shutil.copytree(self.machine.root, copy, ignore=shutil.ignore_patterns(".*", "dist"))
            epoch = self.project.epoch
            flags = [f"--build-arg=SOURCE_DATE_EPOCH={epoch}"] if epoch else []
            files = plain_build(self.world.oracle, copy, "--no-cache", *flags)
            self.expected[key] = {n: f for n, f in files.items() if n.split("/")[0] == "out"}
            self.counts["plain builds"] += 1
            shutil.rmtree(copy)
        return self.expected[key]

    def __str__(self):
        return f"\n{self.project.dockerfile(self.state)}\nafter: {', '.join(self.log)}"


def _content(tar, member):
    return tar.extractfile(member).read() if member.isreg() else b""
