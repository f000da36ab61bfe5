"""Which targets a command acts on: those that its flags give, or else those that are declared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.nodes import ARCH, FLAVOR, Root
from pinwheel.workspace import flavors, image_names
from pinwheel.workspace.flavors import Cell
from pinwheel.workspace.project import Project
from pinwheel.workspace.targets import ImageTarget, Target, Targets, WheelTarget


def selected(targets: Targets) -> Targets:
    """The targets of the selected flavors and architectures, and of the stages of --target."""
    wheels = [wheel for wheel in targets.wheels if _is_selected(wheel)]
    indexes = (
        replace(index, wheels=[wheel for wheel in index.wheels if wheel in wheels])
        for index in targets.indexes
    )
    return Targets(
        images=[image for image in targets.images if _is_selected(image)],
        wheels=wheels,
        tests=[test for test in targets.tests if _is_selected(test)],
        indexes=[index for index in indexes if index.wheels],
    )


def _is_selected(target: Target) -> bool:
    project, chosen = target.project, target.project.selected_flavors
    if project.targets:
        roots = (root.node for root in project.roots(chosen))
        nodes = (one for node in roots for one in (node, *project.platforms_of(node).values()))
        if target.node not in nodes:
            return False
    cells = {Cell(target.flavor, target.arch)} if target.flavor else project.cells[target.node]
    own = [flavor for flavor in project.spec.flavors if flavor.name in chosen]
    left_out = flavors.other_cells(own, project.settings.arch) if own else frozenset()
    is_wanted = any(cell.flavor in chosen and cell not in left_out for cell in cells)
    return is_wanted or not cells or not project.spec.flavors


def image_roots(project: Project) -> list[Root]:
    """The selected roots, less the flavors' wheel stages, which hold nothing that could run."""
    wheels = {stage for flavor in project.spec.flavors for stage in flavor.wheels}
    roots = project.roots(project.selected_flavors)
    return [root for root in roots if project.targets or root.stage not in wheels]


def images_of(
    project: Project, roots: Sequence[Root], tags: Sequence[str] = ()
) -> list[ImageTarget]:
    """An image for each root. Without `tags`, it has the names of its bake target, if any."""
    names = names_by_node(project, roots, tags)
    return [
        ImageTarget(
            project.label(Ref("stage", root.node)),
            project,
            root.node,
            flavor=root.labels.get(FLAVOR, "") if project.spec.flavors else "",
            arch=root.labels.get(ARCH, "") if project.spec.flavors else "",
            given_names=names.pop(root.node),
        )
        for root in roots
        if root.node in names
    ]


def wheels_of_flavors(project: Project) -> list[WheelTarget]:
    """The selected wheels that flavor files list, for a project whose BUILD file declares none."""
    by_name = {flavor.name: flavor for flavor in project.spec.flavors}
    return [
        WheelTarget(
            project.label(Ref("stage", root.node)),
            project,
            root.node,
            flavor=flavor.name,
            local=flavor.local,
            architectures=flavor.wheel_architectures,
        )
        for root in project.roots(project.selected_flavors)
        if (flavor := by_name.get(root.labels.get(FLAVOR, "")))
        if root.stage in flavor.wheels and ARCH not in root.labels
    ]


def names_by_node(
    project: Project, roots: Sequence[Root], templates: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """The names that the values of -t give each root. They may hold placeholders."""
    named: dict[str, tuple[str, ...]] = {root.node: () for root in roots}
    owners: dict[str, str] = {}
    for root in roots:
        values = {**root.labels, "stage": root.stage}
        if version := project.settings.version.removeprefix("v"):
            values["version"] = version
        if flavor := root.labels.get(FLAVOR):
            arch = root.labels.get(ARCH)
            values.update(image_names.flavor_values(project.spec.flavors, flavor, arch))
        for template in templates:
            repository, tag = image_names.split_tag(template)
            (name,) = image_names.image_names([], [repository], [tag], values)
            if name not in owners:
                named[root.node] += (name,)
            if owners.setdefault(name, root.node) != root.node:
                cause = f"{owners[name]} and {root.node} would both be named {name}."
                known = " ".join(f"{{{word}}}" for word in (*root.labels, "stage"))
                raise InputError(cause, f"name one with --target, or use some of {known}.")
    return named
