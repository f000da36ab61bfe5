"""A Dockerfile with its flavors, pins and build args, and the plan that they give."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from pinwheel.dockerfile.arg_moves import scoped
from pinwheel.dockerfile.document import Dockerfile
from pinwheel.dockerfile.evaluate import Invocation
from pinwheel.dockerfile.platforms import listed_platforms
from pinwheel.dockerfile.scope import host_platform, needs_no_declaration
from pinwheel.dockerfile.stage import RUN_FLAG, Ref
from pinwheel.errors import InputError, suggest
from pinwheel.graph.linked_images import BY_TARGET, Linked, with_links
from pinwheel.graph.nodes import ARCH, FLAVOR, PLATFORM, TARGET, Pin, Plan, Variant, instantiate
from pinwheel.sources.pins import pin_file as pin_files
from pinwheel.text import shorten
from pinwheel.workspace import (
    checkouts,
    compiler_cache_mounts,
    image_names,
    job_comments,
    run_flags,
)
from pinwheel.workspace import pin_overrides as pin_overrides
from pinwheel.workspace.bake_targets import BakeDefinition
from pinwheel.workspace.flavors import Cell, Flavor, Section, cell_of, check_distinct
from pinwheel.workspace.lock_file import Lock
from pinwheel.workspace.private_args import BuildArg, private_names, with_private_args

_PLACEHOLDER = re.compile(r"(?<!\$)\{(flavor|flavor_tag|local|base|archs|arch|arch_tag)\}")
_MOST_CELLS = 1024
_AXES = {"arch": {ARCH}, "arch_tag": {ARCH, FLAVOR}}


@dataclass(frozen=True)
class BuildSpec:
    dockerfile: Dockerfile
    build_args: Mapping[str, str] = field(default_factory=dict)  # May hold placeholders.
    contexts: Mapping[str, Ref] = field(default_factory=dict)
    flavors: tuple[Flavor, ...] = ()
    pins: tuple[Pin, ...] = ()
    targets: tuple[str, ...] = ()  # Without flavors, what is built. Empty means every stage.
    platform: str = field(default_factory=host_platform)  # Several are separated by commas.
    onbuild_images: tuple[str, ...] = ()
    scoped_args: tuple[str, ...] = ()
    lock: Lock = field(default_factory=Lock)
    # Without flavors, the values of build args that are planned in every combination.
    matrix: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # For a bisection: it takes the place of the pin or override of its name, whatever sets that.
    candidate: Pin | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # By pin, a checkout in its place.
    compiler_caches: tuple[str, ...] = ()  # The ids of cache mounts.
    # By name, the images that it reads and the repository builds. See `image_dependencies`.
    links: Mapping[str, Linked] = field(default_factory=dict)
    bake: BakeDefinition | None = None
    nightly: Mapping[str, str] = field(default_factory=dict)  # By pin, the date for its version.
    refusals: tuple[InputError, ...] = ()  # Why the environment allows a plan, and no build.
    # The build args whose values are in files of the repository, and the names that may be shown.
    committed_args: frozenset[BuildArg] = frozenset()
    public_args: tuple[str, ...] = ()
    run_flags: tuple[str, ...] = ()  # See `workspace.run_flags`.
    layouts: Mapping[str, str] = field(default_factory=dict)  # See `workspace.layout_contexts`.

    @property
    def platforms(self) -> tuple[str, ...]:
        return listed_platforms([self.platform], self.dockerfile.path)

    @property
    def last_stage(self) -> str:
        """What is built when no target is named."""
        return (self.bake and self.bake.stage) or self.dockerfile.stages[-1].label

    @property
    def bases(self) -> Mapping[str, str]:
        return self.lock.bases

    def with_pin(self, pin: Pin) -> BuildSpec:
        return replace(self, pins=tuple(pin if own.file == pin.file else own for own in self.pins))

    def private_args(self, overrides: Mapping[str, str]) -> frozenset[str]:
        """The names of the build args whose values no report or shared store may get."""
        of_bake = self.bake.args if self.bake else {}
        return private_names(
            {**of_bake, **self.build_args, **overrides},
            self.dockerfile,
            self.pins,
            committed={*self.committed_args, *(self.bake.committed_args if self.bake else ())},
            public=self.public_args,
        )

    def known_args(self) -> set[str]:
        answered = (name for pin in self.pins for name in pin.args.values())
        return {*self.dockerfile.declared_args(), *answered}


def parse_args(pairs: Iterable[str]) -> dict[str, str]:
    args = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            # Docker would take it from the environment, where no key could see it.
            raise InputError(f"{shorten(pair)!r} is not NAME=VALUE.", "give a name and a value.")
        args[name] = value
    return args


def parse_context(value: str) -> Ref:
    if value.startswith("docker-image://"):
        return Ref("image", value.removeprefix("docker-image://"))
    if "://" in value or value.startswith("target:"):
        cause = f"Pinwheel cannot key the context {shorten(value)}."
        raise InputError(cause, "give a folder or docker-image://NAME, or make it a source pin.")
    return Ref("folder", value)


def parse_bake_context(value: str) -> Ref:
    return Ref("image", value) if value.startswith(BY_TARGET) else parse_context(value)


def with_bake(spec: BuildSpec, bake: BakeDefinition, platform: str) -> BuildSpec:
    """What the spec has already, and a `platform`, override the file."""
    try:
        contexts = {name: parse_bake_context(text) for name, text in bake.contexts.items()}
    except InputError as error:
        raise InputError(f"{bake.name}: {error.cause}", error.fix, bake.file) from None
    return replace(
        spec,
        contexts={**contexts, **spec.contexts},
        targets=(bake.stage or spec.dockerfile.stages[-1].label,),
        platform=platform or ",".join(bake.platforms) or host_platform(),
        bake=bake,
    )


def undeclared(names: Iterable[str], known: set[str]) -> list[str]:
    return [name for name in names if name not in known and not needs_no_declaration(name)]


def check_declared(names: Iterable[str], known: set[str], file: str = "", line: int = 0) -> None:
    """Refuses a misspelt build arg. BuildKit would drop it in silence, and build the default."""
    for name in undeclared(names, known):
        cause = f"no ARG and no pin declares the build arg {shorten(name)}."
        raise InputError(cause, suggest(name, known), file, line)


def unplanned(revision: str, error: InputError) -> str:
    """The reason to rebuild everything when the older of two trees has no plan."""
    place = f"{error.file}: " if error.file else ""
    return f"there is no plan at {shorten(revision)} ({place}{error.cause.rstrip('.')})"


def placeholders_in(template: str) -> set[str]:
    return set(_PLACEHOLDER.findall(template))


def fill(template: str, values: Mapping[str, str]) -> str | None:
    """Fills in placeholders. None if one has no value here, as `{arch}` has none for a wheel."""
    if any(name not in values for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)


def plan(spec: BuildSpec, overrides: Mapping[str, str]) -> Plan:
    if len(spec.platforms) > 1 and PLATFORM in spec.matrix:
        raise InputError(f"the matrix has an axis {PLATFORM} too.", "rename that build arg.")
    check_distinct(spec.flavors)
    _check_pins(spec.pins)
    if spec.candidate and checkouts.standing_in(spec.candidate, spec.sources).checkout:
        cause = "a checkout stands in for this pin, so each trial would build the same."
        raise InputError(cause, "bisect without --source.", spec.candidate.file)
    dockerfile, cells = scoped(spec.dockerfile, spec.scoped_args), variants(spec, overrides)
    axes = _axes(spec) if spec.flavors else {name: {name} for name in spec.matrix}
    if spec.bake:  # A stage that reads nothing of the target is one node for all targets.
        own_args = spec.bake.args.keys() - set(spec.bake.common_args)
        axes.update({name: {TARGET} for name in (*own_args, *spec.bake.contexts)})
    planned = with_links(instantiate(dockerfile, cells, axes), spec.links)
    planned = spec.lock.applied(_with_flags(planned, spec))
    planned = with_private_args(planned, spec.private_args(overrides))
    planned = job_comments.applied(planned, spec.dockerfile)
    return compiler_cache_mounts.marked(planned, dockerfile, spec.compiler_caches)


def _with_flags(planned: Plan, spec: BuildSpec) -> Plan:
    if not (spec.bake or spec.run_flags):
        return planned
    of_bake, secret_flags = (spec.bake.run_flags, spec.bake.secret_flags) if spec.bake else ((), ())
    flags = {f"{RUN_FLAG}{flag}": "yes" for flag in run_flags.overridden(of_bake, spec.run_flags)}
    nodes = {}
    for name, node in planned.nodes.items():
        runs = node.stage.reads_anything or any(s.keyword == "RUN" for s in node.stage.steps)
        # A base can bring an ONBUILD RUN.
        runs |= bool(spec.run_flags) and node.inputs[0].is_image
        stage = replace(node.stage, settings={**node.stage.settings, **(flags if runs else {})})
        nodes[name] = replace(node, stage=stage, secret_flags=tuple(secret_flags))
    return replace(planned, nodes=nodes)


def variants(spec: BuildSpec, overrides: Mapping[str, str]) -> list[Variant]:
    found = [] if spec.flavors else _matrix_variants(spec, overrides)
    for flavor in spec.flavors:
        _check_flavor(spec, flavor)
        archs: list[str | None] = [*flavor.architectures] or [None]
        cells = [*((arch, flavor.images) for arch in archs), (None, flavor.wheels)]
        found += [_variant(spec, overrides, on, flavor, arch) for arch, on in cells if on]
    return found


def _matrix_variants(spec: BuildSpec, overrides: Mapping[str, str]) -> list[Variant]:
    if (size := math.prod(map(len, spec.matrix.values()))) > _MOST_CELLS:
        cause = f"the matrix has {size} cells, more than the limit of {_MOST_CELLS}."
        raise InputError(cause, "split it.")
    targets = spec.targets or tuple(stage.label for stage in spec.dockerfile.stages)
    cells = (dict(zip(spec.matrix, row)) for row in itertools.product(*spec.matrix.values()))
    own = {TARGET: spec.bake.name} if spec.bake else {}
    return [
        replace(_variant(spec, {**overrides, **cell}, targets), labels={**own, **cell})
        for cell in cells
    ]


def _variant(
    spec: BuildSpec,
    overrides: Mapping[str, str],
    targets: tuple[str, ...],
    flavor: Flavor | None = None,
    arch: str | None = None,
) -> Variant:
    values = flavor.placeholders(arch) if flavor else {}
    filled = {name: fill(template, values) for name, template in spec.build_args.items()}
    args = {name: value for name, value in filled.items() if value is not None}
    args = {**(spec.bake.args if spec.bake else {}), **args}
    pins, own_axes = [], dict[str, set[str]]()
    for pin in spec.pins:
        pin = original = pin_files.answering(pin, args)
        for override in pin_overrides.applied(pin, flavor, arch) if flavor else ():
            pin = override.pin
            axes = {FLAVOR, ARCH} if override.section.arch else {FLAVOR}
            own_axes.update(dict.fromkeys((pin.context, *original.args.values()), axes))
        pin = pin_files.answering(pin, overrides)
        if original.name in spec.nightly and not overrides.get(pin.args.get("version", "")):
            pin = image_names.as_nightly(pin, spec.nightly[original.name])
        pins.append(spec.candidate if spec.candidate and spec.candidate.name == pin.name else pin)
    for section in flavor.sections(arch) if flavor else ():
        args.update(section.args)
        if section.arch:
            own_axes.update({name: {FLAVOR, ARCH} for name in section.args})
    args.update(overrides)
    for pin in pins:
        args.update(pin_files.arg_values(pin))
    contexts = {**{pin.context: Ref("pin", pin.name) for pin in pins}, **spec.contexts}
    labels = {FLAVOR: flavor.name, **({ARCH: arch} if arch else {})} if flavor else {}
    given = tuple(checkouts.standing_in(pin, spec.sources) for pin in pins)
    platforms = spec.platforms
    invocation = Invocation(args, contexts, platforms[0], spec.onbuild_images)
    return Variant(targets, invocation, labels, given, own_axes, platforms if platforms[1:] else ())


def _splits_every_flavor(flavor: Flavor, pin: Pin) -> bool:
    """Whether the stages that read the pin get a flavor in their address, in other flavors too.

    Users have written those addresses down. An architecture's own pin, or a source of another
    kind, renames only the stages of its own cell.
    """
    return any(one.pin.kind == pin.kind for one in pin_overrides.applied(pin, flavor, None))


def _axes(spec: BuildSpec) -> dict[str, set[str]]:
    axes: dict[str, set[str]] = {}
    for name, template in spec.build_args.items():
        for placeholder in _PLACEHOLDER.findall(template):
            axes.setdefault(name, set()).update(_AXES.get(placeholder, {FLAVOR}))
    for pin in spec.pins:
        for name in axes.keys() & pin.args.values():
            fix = f"set it in each flavor's [pins.{pin.name}] instead."
            raise InputError(f"the pin's build arg {name} holds a placeholder.", fix, pin.file)
    for flavor in spec.flavors:
        pins = [pin for pin in spec.pins if _splits_every_flavor(flavor, pin)]
        for name in (*flavor.args, *(n for pin in pins for n in (pin.context, *pin.args.values()))):
            axes.setdefault(name, set()).add(FLAVOR)
    return axes


def _check_pins(pins: tuple[Pin, ...]) -> None:
    owners: dict[tuple[str, str], Pin] = {}
    for pin in pins:
        args = (("build arg", name) for name in pin.args.values())
        for claim in (("name", pin.name), ("context", pin.context), *args):
            other = owners.setdefault(claim, pin)
            if other is not pin:
                cause = f"{other.file} has the {claim[0]} {claim[1]} too."
                raise InputError(cause, "give each pin its own.", pin.file)


def _check_flavor(spec: BuildSpec, flavor: Flavor) -> None:
    known = spec.known_args()
    for section in (*flavor.sections(None), *flavor.arch_sections.values()):
        _check_not_misplaced(spec, flavor, section)
        for name in undeclared(section.args, known):
            check_declared([name], known, flavor.file, section.table_of(name).line(name))
        section.pins.allow(pin.name for pin in spec.pins)
        of_pins = {name for pin in spec.pins for name in pin.args.values()}
        for name in sorted(section.overridable & of_pins):
            cause = f"{name} belongs to a pin, and so can always be overridden."
            raise section.table_of(name).error(name, cause, "move it to [args].")
    stages = [stage.label for stage in spec.dockerfile.stages]
    for key, names in (("images", flavor.images), ("wheels", flavor.wheels)):
        for name in set(names).difference(stages):
            cause = f"{spec.dockerfile.path} has no stage named {shorten(name)}."
            raise flavor.table.error(key, cause, suggest(name, stages))


def _check_not_misplaced(spec: BuildSpec, flavor: Flavor, section: Section) -> None:
    """Refuses a flavor's setting that stands among its build args.

    In TOML, a line that is added at the end of the file belongs to its last table.
    """
    for name in {
        "base",
        "local",
        "no_wheel",
        "tag",
    } & section.args.keys() - flavor.table.values.keys():
        is_awaited = any(f"{{{name}}}" in value for value in spec.build_args.values())
        if is_awaited or name not in spec.known_args():
            cause = f"{name} is below [args], where it is a build arg and not the flavor's {name}."
            fix = "move this line above the first table."
            raise section.table_of(name).error(name, cause, fix)


def cells_by_node(planned: Plan) -> dict[str, set[Cell]]:
    """The flavors and architectures that need each node."""
    roots: dict[Cell, list[str]] = {}
    for root in planned.roots:
        if cell := cell_of(root.labels):
            roots.setdefault(cell, []).append(root.node)
    found: dict[str, set[Cell]] = {name: set() for name in planned.nodes}
    for cell, names in roots.items():
        for node in planned.closure(names):
            found[node.name].add(cell)
    return found
