"""One look, at the start of a run, for everything that is already built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pinwheel.builder import containers
from pinwheel.builder.engine import Engine, stored_name
from pinwheel.dockerfile.stage import Ref
from pinwheel.errors import InputError
from pinwheel.graph.units import Unit
from pinwheel.release import inputs, stages
from pinwheel.release.results import Result
from pinwheel.release.session import Session
from pinwheel.sources.context import Contexts


@dataclass(frozen=True, eq=False)
class Survey:
    engine: Engine
    gpus: str
    present: Mapping[Ref, Result]


def survey(session: Session, units: Sequence[Unit], context: str) -> Survey:
    gpus = containers.gpus(session.settings.gpu_devices)
    return Survey(session.engine, gpus, _present(session, units, context))


def _present(session: Session, units: Sequence[Unit], context: str) -> dict[Ref, Result]:
    """The results that exist now. `units` are in order, each after its needs.

    A result that is remembered but gone still keys its dependents, so a pruned toolchain is only
    rebuilt once something must be built from it.
    """
    if not units:
        return {}
    files = Contexts.of(session.settings.workspace, units[0].dockerfile, context)
    known: dict[Ref, Result] = {}
    present: dict[Ref, Result] = {}
    bases = _one_platform_each(units)
    for ref, base in bases.items():
        if found := inputs.recall_base(session, base):
            known[ref] = Result(found[0])
            if found[1] and found[1].is_stored and session.store.has("base", base.key):
                present[ref] = known[ref]
    for ref, pin in {r: p for unit in units for r, p in inputs.pins_of(unit).items()}.items():
        if result := inputs.recall_pin(session, pin):
            known[ref] = result
            if session.store.folder(result.identity).is_dir():
                present[ref] = result

    for unit in units:
        if all(ref in known for ref in stages.needs_of(unit)):
            with suppress(InputError):  # If this unit is wanted, its own job will report it.
                key = stages.build_key(session, unit, known, files, compute=False)
                if key and (result := stages.recall_stage(session, unit, key)):
                    plan_key = stages.plan_keys(session, unit, known, files)[unit.root.name]
                    known[Ref("stage", unit.root.name)] = replace(result, plan_key=plan_key)

    built = {ref: result for ref, result in known.items() if ref.kind == "stage"}
    names = (stored_name(result.identity) for result in built.values())
    images = {image.id: image for image in session.engine.images(names) if image.is_stored}
    for ref, result in built.items():
        if result.identity in images:
            present[ref] = replace(result, tags=images[result.identity].tags)
    return present


def _one_platform_each(units: Sequence[Unit]) -> dict[Ref, inputs.Base]:
    """Leaves out a name used for two platforms: it stands for two images, so jobs sort it out."""
    pairs = {pair for unit in units for pair in inputs.bases_of(unit).items()}
    uses = Counter(ref for ref, _ in pairs)
    return {ref: base for ref, base in pairs if uses[ref] == 1}
