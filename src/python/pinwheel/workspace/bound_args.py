"""Build args that a flavor or an architecture binds.

An image is named after its flavor and architecture. With another value for such an arg, it would be
a different image under the same name. A pin's args and a flavor's `[default_args]` are not bound.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pinwheel.dockerfile.scope import is_engine_arg
from pinwheel.errors import InputError
from pinwheel.graph.nodes import ARCH, FLAVOR, Node, Plan
from pinwheel.text import shorten
from pinwheel.workspace.build_spec import BuildSpec, fill, placeholders_in
from pinwheel.workspace.flavors import Flavor

_CHOOSE_ARCH = "choose an architecture with --arch (--pinwheel-arch in Pants)"
_CHOOSE_FLAVOR = "choose a flavor with --flavors (--pinwheel-flavors in Pants)"


def split_templates(
    declared: Mapping[str, str], layers: Sequence[Mapping[str, str]], flavors: Sequence[Flavor]
) -> tuple[dict[str, str], dict[str, str]]:
    """The spec's build args, and the overrides, from a target's args and those given outside it.

    A later layer wins. With flavors, a given value may hold placeholders as a declared one does,
    and then takes its place: `mirror.example.com/{base}` still follows the flavor.
    """
    build_args, overrides = dict(declared), dict[str, str]()
    for name, value in (item for layer in layers for item in layer.items()):
        if flavors and placeholders_in(value):
            _check_template(name, value, build_args.get(name, ""), flavors)
            build_args[name] = value
            overrides.pop(name, None)
        else:
            overrides[name] = value
    return build_args, overrides


def _check_template(name: str, template: str, replaced: str, flavors: Sequence[Flavor]) -> None:
    for placeholder in sorted(placeholders_in(replaced) - placeholders_in(template)):
        cause = f"the build arg {name} is bound to {{{placeholder}}}, which its new value lacks."
        raise InputError(cause, f"keep that placeholder, or {_choice(replaced)}.")
    for flavor in flavors:
        for section in (*flavor.sections(None), *flavor.arch_sections.values()):
            if name in section.args:
                cause = f"this flavor sets {name}, so a value with a placeholder would be dropped."
                raise InputError(cause, "change it in the flavor's file.", flavor.file)


def check(spec: BuildSpec, overrides: Mapping[str, str], plan: Plan, built: Sequence[Node]) -> None:
    """Refuses to build a node that reads a bound arg with another value than the bound one."""
    flavors = {flavor.name: flavor for flavor in spec.flavors}
    built_names = {node.name for node in built}
    for root in plan.roots if flavors and overrides else ():
        flavor, arch = flavors[root.labels[FLAVOR]], root.labels.get(ARCH)
        for name, error in _conflicts(spec, overrides, flavor, arch):
            for node in plan.closure([root.node]):
                if node.name in built_names and _reads(node, name):
                    raise error


def _reads(node: Node, name: str) -> bool:
    return name in node.stage.consulted or node.stage.reads_anything or is_engine_arg(name)


def _conflicts(
    spec: BuildSpec, overrides: Mapping[str, str], flavor: Flavor, arch: str | None
) -> Iterator[tuple[str, InputError]]:
    """The overrides that differ from what is bound. No message shows an override's value."""
    of_pins = {name for pin in spec.pins for name in pin.args.values()}
    for name in (name for name in overrides if name not in of_pins):
        sections = [section for section in flavor.sections(arch) if name in section.args]
        template = spec.build_args.get(name, "")
        if sections and name not in sections[-1].overridable:
            section = sections[-1]
            bound: str | None = section.args[name]
            line = section.table_of(name).line(name)
            fix = "change it in this file, or move it to [default_args] to allow other values."
        elif not sections and placeholders_in(template):
            bound, line = fill(template, flavor.placeholders(arch)), 0
            fix = f"leave it out, and {_choice(template)}, or change the flavor's file."
        else:
            continue
        if overrides[name] != bound:
            owner = "/".join(filter(None, (flavor.name, arch)))
            value = "no value" if bound is None else repr(shorten(bound))
            cause = f"{owner} binds the build arg {name} to {value}, so it cannot be overridden."
            yield name, InputError(cause, fix, flavor.file, line)


def _choice(template: str) -> str:
    is_of_arch = any(name.startswith("arch") for name in placeholders_in(template))
    return _CHOOSE_ARCH if is_of_arch else _CHOOSE_FLAVOR
