"""All Dockerfiles below a folder as one family, where no file says how they belong together.

Each link is a guess from names, so this only serves to plan, and the answer says what it assumed.
"""

from __future__ import annotations

import os
import posixpath
from dataclasses import replace
from pathlib import Path

from pinwheel.errors import InputError, suggest
from pinwheel.sources.context.view import View
from pinwheel.workspace import adoption, image_dependencies, spec_reader
from pinwheel.workspace.image_names import split_tag
from pinwheel.workspace.project import Project
from pinwheel.workspace.spec_reader import BuildArguments


def load(given: BuildArguments, view: View) -> list[Project]:
    found = view.glob(Path(given.dockerfile), [f"**/{glob}" for glob in adoption.GLOBS])
    paths = [os.path.normpath(os.path.join(given.dockerfile, path)) for path in found]
    projects, assumptions = {}, []
    for path in filter(adoption.is_dockerfile, paths):
        try:
            projects[path] = _project(given, path, view)
        except InputError as error:
            # An answer without it would say that it is fine, and that nothing rebuilds it.
            if not given.targets or path in map(os.path.normpath, given.targets):
                fix = f"{error.fix} Or name the Dockerfiles that you want with --target."
                raise InputError(error.cause, fix, error.file or path, error.line) from None
            assumptions.append(f"{path} is taken to build no base, since {error.cause}")
    if not projects:
        cause = assumptions[0] if assumptions else "there is no Dockerfile below it."
        raise InputError(cause, "check the path.", given.dockerfile)
    nodes = (node for project in projects.values() for node in project.plan.nodes.values())
    images = []
    for image in sorted({name for node in nodes for name in image_dependencies.images_read(node)}):
        others = [
            path
            for path, project in projects.items()
            if not any(
                image in image_dependencies.images_read(node)
                for node in project.plan.nodes.values()
            )
        ]
        name = adoption.short_name(image)
        makers = [path for path in others if name in adoption.short_names(os.path.abspath(path))]
        if len(makers) == 1:
            repository, tag = split_tag(image)
            images.append(
                image_dependencies.DeclaredImage(makers[0], makers[0], "", [repository], [tag])
            )
            assumptions.append(f"{image} is taken to be built by {makers[0]}, as the names agree.")
        elif makers:
            assumptions.append(f"{image} is taken to be built by none of {', '.join(makers)}.")
        elif likely := [path for path in others if adoption.is_tagged_like(image, path)]:
            assumptions.append(
                f"{image} is taken to come from a registry, though {likely[0]} may build it. "
                "If it does, a bake file or a BUILD file can say so."
            )
    wanted = [os.path.normpath(target) for target in given.targets] or list(projects)
    for name in set(wanted) - projects.keys():
        raise InputError(f"it has no {name}.", suggest(name, projects), given.dockerfile)
    related = image_dependencies.linked(wanted, images, projects.get)
    return [
        replace(related[name], others=related, assumptions=tuple(assumptions)) for name in wanted
    ]


def _project(given: BuildArguments, path: str, view: View) -> Project:
    own = replace(given, dockerfile=path, targets=())
    project = replace(spec_reader.load(own, view, as_typed=True), name=path)
    if given.context is not None or spec_reader.declarations(own, view):
        return project
    root = spec_reader.find_root(Path(given.dockerfile))
    from_root = posixpath.normpath(os.path.relpath(path, root))
    context = adoption.likely_context(root, from_root, project.plan, view)
    return replace(project, context=os.path.relpath(root / context))
