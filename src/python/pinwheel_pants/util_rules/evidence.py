"""The bill of materials and the provenance statement of an image or a wheel."""

from __future__ import annotations

from typing import Literal

from pants.engine.target import Target
from pants.util.logging import LogLevel

from pinwheel.errors import BuildError
from pinwheel.provenance.documents import Document, Subject
from pinwheel.publishing.evidence import describe
from pinwheel_pants import bridge
from pinwheel_pants.requests import BuildRequest, Run, SurveyRequest
from pinwheel_pants.util_rules import projects, supplies
from pinwheel_pants.util_rules.jobs import run_job


async def documents(
    run: Run, target: Target, kind: Literal["image", "wheel"], name: str, digest: str
) -> list[Document]:
    stage = await projects.stage_of(target)
    project, node = await projects.project_of(stage), stage.generated_name or ""
    project = await supplies.supplied(run, project)
    nodes = project.plan.closure([node])
    subject = Subject(kind, name, digest, project.plan.dockerfile, nodes, "", {}, {}, {}, {})
    found = await bridge.survey(SurveyRequest(run, project))
    call = (describe, subject, project.units.closure([node]), project.context)
    for _ in range(2):
        answer = await run_job(run, found, f"Describing {name}", LogLevel.DEBUG, *call)
        if isinstance(answer[0], Document):
            return list(answer)
        await bridge.build(BuildRequest(run, project, ref, local=True) for ref in answer)
    raise BuildError(f"the image of {answer[0].name} was removed during the run.", "run again.")
