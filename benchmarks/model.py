"""A small release in the shape of SGLang's: 2 flavors by 2 architectures, with MoRI in one flavor.

A compile is a sleep, so the times show what each tool adds and what it lets run at once.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

COMPILES = {"aiter": 10, "kernel": 3, "mori": 1, "nixl": 2}  # In upstream's order.
PER_ARCH = ("aiter", "kernel", "mori")


@dataclass(frozen=True)
class Cell:
    flavor: str
    arch: str

    @property
    def name(self) -> str:
        return f"{self.flavor}-{self.arch}"

    @property
    def args(self) -> dict[str, str]:
        mori = str(int(self.flavor == "new"))
        return {"FLAVOR": self.flavor, "ARCH": self.arch, "ENABLE_MORI": mori}


CELLS = [Cell(flavor, arch) for flavor in ("new", "old") for arch in ("gfx942", "gfx950")]

BASE = """\
FROM {debian}
RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-pytest \\
    && rm -rf /var/lib/apt/lists/* && head -c 240M /dev/urandom > /ballast
"""

TEST = """\
import os, time

def test_image():
    time.sleep(1)
    assert os.path.exists("/opt/aiter")
"""


def factored(base: str) -> str:
    """Pinwheel puts the pin in place of `mori-src`; the peers copy a checkout of it."""
    text = f"ARG ENABLE_MORI=0\nFROM scratch AS mori-src\nCOPY mori/ /\nFROM {base} AS toolchain\n"
    text += "ARG FLAVOR\nRUN echo RAN toolchain && echo $FLAVOR > /flavor\n"
    for name, seconds in COMPILES.items():
        mount = "--mount=from=mori-src,target=/src " * (name == "mori")
        text += f"FROM toolchain AS {name}-build\n" + "ARG ARCH\n" * (name in PER_ARCH)
        text += f"RUN --network=none {mount}echo RAN {name} && sleep {seconds} && mkdir /out "
        text += f"&& (cat /flavor; echo $ARCH; cat /src/n || true) > /out/{name}\n"
        text += f"FROM scratch AS {name}\nCOPY --from={name}-build /out/ /opt/\n"
    text += "FROM scratch AS mori-0\nFROM mori AS mori-1\nFROM mori-${ENABLE_MORI} AS mori-layer\n"
    layers = (name.replace("mori", "mori-layer") for name in COMPILES)
    text += "FROM toolchain AS final\n" + "".join(f"COPY --link --from={n} / /\n" for n in layers)
    return text


def monolith(base: str) -> str:
    text = f"FROM {base} AS final\nARG FLAVOR\nARG ARCH\nARG ENABLE_MORI\nARG MORI_COMMIT\n"
    text += "RUN echo RAN toolchain && echo $FLAVOR > /flavor\n"
    for name, seconds in COMPILES.items():
        gate = "{ [ $ENABLE_MORI = 1 ] || exit 0; } && echo $MORI_COMMIT > /pin && "
        text += f"RUN echo RAN {name} && {gate * (name == 'mori')}sleep {seconds} "
        text += f"&& echo $ARCH > /opt/{name}\n"
    return text


def bake(registry: str) -> str:
    """Tuned: a registry cache, and a push that keeps nothing in the engine."""

    def target(cell: Cell) -> dict[str, object]:
        cache = f"type=registry,ref={registry}/bake-cache:{cell.name}"
        image = f"type=image,name={registry}/bake:{cell.name},push=true,store=false,unpack=false"
        return {
            "args": cell.args,
            "network": "host",
            "attest": ["type=provenance,disabled=true"],
            "cache-from": [cache],
            "cache-to": [f"{cache},mode=max,compression=zstd,oci-mediatypes=true"],
            "output": [f"{image},compression=zstd,oci-mediatypes=true"],
        }

    group = {"default": {"targets": [cell.name for cell in CELLS]}}
    return json.dumps({"group": group, "target": {cell.name: target(cell) for cell in CELLS}})


def pinwheel_files(dockerfile: str, scoped: bool) -> dict[str, str]:
    files = {"Dockerfile": dockerfile, "test_image.py": TEST}
    for cell in CELLS:
        archs = "".join(f'{other.arch} = "{other.arch}"\n' for other in CELLS[:2])
        args = f'[args]\nENABLE_MORI = "{cell.args["ENABLE_MORI"]}"\n'
        files[f"flavors/{cell.flavor}.toml"] = f'images = ["final"]\n{args}[architectures]\n{archs}'
    files["BUILD"] = f"""\
dockerfile_stages(
    name="s",
    flavors=["flavors/*.toml"],
    build_args={{"FLAVOR": "{{flavor}}", "ARCH": "{{arch}}"}},
    scoped_args={["MORI_COMMIT"] * scoped},
)
release_images(name="image", dockerfile=":s", stage="final", image_tags=["{{flavor}}-{{arch}}"])
image_tests(name="tests", images=[":image"])
"""
    return files


def stock_pants_files(dockerfile: str, registry: str) -> dict[str, str]:
    targets = (
        f"docker_image(name={cell.name!r}, dependencies=[':mori'], repository='stock', "
        f"registries=[{registry!r}], image_tags=[{cell.name!r}], "
        f"extra_build_args={[f'{name}={value}' for name, value in cell.args.items()]})\n"
        for cell in CELLS
    )
    return {
        # It cannot ask for the host's network, and these engines have no other.
        "Dockerfile": dockerfile.replace("RUN echo", "RUN --network=none echo"),
        "BUILD": "files(name='mori', sources=['mori/*'])\n" + "".join(targets),
    }
