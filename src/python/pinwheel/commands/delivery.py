"""What `build` is to do with each image: from its flags, a bake file and BUILD files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.execute.refresh import pullable_bases
from pinwheel.workspace import cache_flags, outputs, selection
from pinwheel.workspace.attestations import Attestations
from pinwheel.workspace.image_names import split_tag
from pinwheel.workspace.name_claims import Claims
from pinwheel.workspace.outputs import Asked
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp
from pinwheel.workspace.targets import Targets

if TYPE_CHECKING:
    from pinwheel.release.cosign import Signer


@dataclass(frozen=True)
class Delivery:
    """The flags of a build that are in no key. They override a bake file."""

    names: Sequence[str] = ()  # They may hold placeholders.
    load: bool = False
    push: bool = False
    outputs: Sequence[str] = ()
    stamp: Stamp = field(default_factory=Stamp)
    attestations: Attestations = field(default_factory=Attestations)
    pull: bool = False
    no_cache_stages: Sequence[str] = ()
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
    wants_docker_ids: bool = False
    wants_metadata: bool = False
    follows_file: bool = False  # A bake file's own outputs and caches count too.
    is_release: bool = False  # It is pushed as by `publish`.
    move_tags: bool = True
    signer: Signer | None = None
    wheel_folder: Path | None = None  # It gets the wheels, retagged and audited.
    # If given, only these nodes are built, by their labels. One that is no image is only stored.
    stages: Sequence[str] = ()
    warnings: Sequence[str] = ()  # On other flags, for the run's summary.


@dataclass(frozen=True, eq=False)
class WantedImage:
    project: Project
    node: str
    names: tuple[str, ...]  # For a push by digest, these are repositories.
    asked: Asked
    stamp: Stamp
    attestations: Attestations

    @property
    def label(self) -> str:
        return self.project.label(Ref("stage", self.node))

    @property
    def pushed_names(self) -> Sequence[str]:
        """Never the name that Compose has made up for a service."""
        bake = self.project.spec.bake
        kept_here = {*self.asked.unpushed_names, bake.default_name if bake else ""}
        here = {":".join(split_tag(name)) for name in kept_here}
        return [name for name in self.names if name not in here] if self.asked.push else []

    @property
    def must_be_loaded(self) -> bool:
        """Else it may stay in the shared store."""
        asked = self.asked
        is_only_here = asked.is_stored and (asked.unpushed_names or not self.pushed_names)
        return bool(asked.load or asked.exports or is_only_here)

    @property
    def notes(self) -> list[str]:
        notes = [*self.asked.notes, *self.attestations.notes]
        if self.attestations.are_wanted and not self.pushed_names:
            notes.append("An attestation has no effect without a push, which attaches it.")
        levels = {name.partition(":")[0].partition("[")[0] for name in self.stamp.other_annotations}
        if not any(export.holds_image for export in self.asked.exports):
            levels.discard("manifest")
            if self.pushed_names and len(self.project.platforms_of(self.node)) > 1:
                levels.discard("manifest-descriptor")
            for level in sorted(levels):
                notes.append(f"An annotation for {level} has no effect: no output has one.")
        return notes


def wanted_images(
    projects: Sequence[Project], delivery: Delivery, declared: Targets
) -> list[WantedImage]:
    """Also refuses all that can be known to fail."""
    images = [one for project in projects for one in _of_project(project, delivery, declared)]
    if len(images) > 1 and delivery.outputs and images[0].asked.exports:
        cause = f"an output holds one image, and there are {len(images)}."
        raise InputError(cause, f"name one, as in --target {projects[0].name or images[0].node}.")
    is_pushed = any(image.pushed_names for image in images)
    if not is_pushed and any(image.asked.push and not image.names for image in images):
        raise InputError(
            "an image needs a name to be pushed.", "give it with -t, or use `publish`."
        )
    if delivery.signer and not is_pushed:
        raise InputError("only an image in a registry can be signed.", "give --push.")
    claims = Claims()
    for image in images:
        if not image.asked.by_digest:
            claims.add(
                image.label,
                (image.label, repr(image.stamp)),
                image.names,
                "give each its own tags.",
            )
        for export in image.asked.exports:
            export.check(platforms=len(image.project.platforms_of(image.node)))
        if image.pushed_names:
            image.project.check_release([image.node])
    return images


def _of_project(project: Project, delivery: Delivery, declared: Targets) -> list[WantedImage]:
    bake, asked = project.spec.bake, _asked(project, delivery)
    stamp = Stamp.of({}, asked.annotations).below(delivery.stamp)
    attestations = bake.attestations.below(delivery.attestations) if bake else delivery.attestations
    templates = delivery.names or asked.names or (bake.names if bake else ())
    for name in (name for name in templates if asked.by_digest and split_tag(name)[0] != name):
        raise InputError(f"a push by digest sets no tag, and {name} has one.", "leave the tag out.")
    found = []
    named = selection.names_by_node(project, project.roots(project.selected_flavors), templates)
    for node, names in named.items():
        own = asked
        if templates is not asked.names:  # They are tags, which name every output.
            own = replace(
                asked, exports=[replace(one, names=one.names or names) for one in asked.exports]
            )
        if asked.by_digest:
            names = tuple(split_tag(name)[0] for name in names)
        for own_names, own_stamp in _declared_images(project, node, declared) or [(names, Stamp())]:
            whole = (bake.stamp if bake else own_stamp).below(stamp)
            whole = whole if len(project.platforms_of(node)) > 1 else whole.without_index()
            found.append(WantedImage(project, node, own_names, own, whole, attestations))
    return found


def _declared_images(
    project: Project, node: str, declared: Targets
) -> list[tuple[tuple[str, ...], Stamp]]:
    """The names and the stamp of each image that a BUILD file declares on a node."""
    own = (one for one in declared.images if one.project is project and one.node == node)
    return [] if project.spec.bake else [(one.names(), one.stamp(project.workspace)) for one in own]


def _asked(project: Project, delivery: Delivery) -> Asked:
    bake, adds_push = project.spec.bake, delivery.push
    if bake and not any(delivery.outputs):
        try:
            asked = outputs.parse(bake.outputs, delivery.names, delivery.push)
        except InputError as error:
            raise InputError(f"{bake.name}: {error.cause}", error.fix, bake.file) from None
        asked = asked if delivery.follows_file else Asked(names=asked.names)
        adds_push &= asked.kinds <= {"docker"}  # Under bake, a target for files is not pushed.
    else:
        asked = outputs.parse(delivery.outputs, delivery.names, delivery.push)
    if adds_push and not asked.push:
        asked.push = asked.is_stored = True
    asked.load |= delivery.load
    asked.is_stored |= not asked.kinds or (delivery.load and not asked.by_digest)
    return asked


def settings_changes(
    projects: Sequence[Project], delivery: Delivery, images: Sequence[WantedImage]
) -> tuple[dict[str, Any], list[str]]:
    """What --pull, --no-cache-filter and the outputs make of the settings, and notes on them."""
    roots = {one: [root.node for root in one.roots(one.selected_flavors)] for one in projects}
    nodes = [node for project, own in roots.items() for node in project.closure(own)]
    stages = {name.lower() for text in delivery.no_cache_stages for name in text.split(",") if name}
    known = {node.stage.name for node in nodes}
    refresh = [*sorted(stages & known), *(pullable_bases(nodes) if delivery.pull else ())]
    notes = [
        f"--no-cache-filter {name} has no effect: no such stage is built."
        for name in stages - known
    ]
    changes: dict[str, Any] = {"refresh": refresh}
    usual = projects[0].settings.compression
    if compressions := {image.asked.compression or usual for image in images}:
        changes["compression"] = "gzip" if "gzip" in compressions else "zstd"
    if len(compressions) > 1:
        notes.append("compression=zstd has no effect: other images of this run need gzip.")
    return changes, notes


def cache_choice(projects: Sequence[Project], delivery: Delivery) -> cache_flags.CacheChoice:
    """The registry of --cache-from and --cache-to, or else the one that all bake targets have."""
    bakes = [project.spec.bake for project in projects if project.spec.bake]
    if any(delivery.cache_from) or any(delivery.cache_to) or not (bakes and delivery.follows_file):
        choice = cache_flags.choose(delivery.cache_from, delivery.cache_to)
    else:
        choice, *others = (cache_flags.choose(one.cache_from, one.cache_to) for one in bakes)
        # One target's stages must not go to a repository that only another was meant for.
        if any((one.repository, one.mode) != (choice.repository, choice.mode) for one in others):
            why = "the targets differ in them, and a run has one store. Give --shared-store"
            return cache_flags.CacheChoice(
                notes=(f"cache-from and cache-to have no effect: {why}.",)
            )
    if choice.repository and (store := projects[0].settings.shared_store):
        note = f"The cache {choice.repository} has no effect: the shared store is {store}."
        return cache_flags.CacheChoice(notes=(*choice.notes, note))
    return choice
