"""Which slow tasks were copied, how the races went, and what that bought."""

from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import median
from typing import Any

from fastapi import APIRouter, Response

from fairgrant.api.views import JobInfo
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.dashboard import charts
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.visit import Visit, Visitor, Word
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import get_job
from fairgrant.store.reading import views

router = APIRouter()

ROWS = 10
TIMELINE_ATTEMPTS = 400
_COPIES_SEEN = 100
_JOBS_SEEN = 2000


def _now(cluster: Cluster) -> dict[str, Any]:
    """The races that are running, the jobs that may start one, and the nodes that lose them."""
    stages = [
        stage
        for job in islice(reversed(cluster.jobs.values()), _JOBS_SEEN)
        for stage in job.stages.values()
        if stage.rules.speculation and stage.running
    ]
    races = (
        {
            "job": stage.job.id,
            "stage": stage.rules.name,
            "task": task,
            "runners": [
                {"node": each.grant.node.name, "started_at": each.started_at, "progress": each.progress}
                for each in live[:2]
            ],
        }
        for stage in stages
        for task, live in stage.running.items()
        if len(live) > 1 or task in stage.copies
    )
    slow = [node for node in cluster.nodes.by_name.values() if node.slow and node.presence == "present"]
    return {
        "races": list(islice(races, ROWS)),
        "jobs": [stage.job.id for stage in stages[:ROWS]],
        "slow": [{"name": node.name, "pace": median(node.paces)} for node in slow],
    }


def _marks(cluster: Cluster, job_id: int, name: str) -> dict[str, float | None] | None:
    """What the scheduler is judging a live stage by."""
    stage = cluster.jobs[job_id].stages[name] if job_id in cluster.jobs else None
    if stage is None or stage.ending or stage.rules.speculation is None:
        return None
    measure = queries.baseline(stage, stage.rules.speculation)
    return {"median": measure.median, "threshold": measure.overdue} if measure else {}


async def _spread(
    visit: Visit, job: JobInfo, wanted: str, copies: Sequence[Mapping[Any, Any]]
) -> dict[str, Any]:
    stages = {stage["name"]: stage for stage in job["stages"]}
    speculating = [name for name, stage in stages.items() if stage["speculate"]]
    name = wanted if wanted in stages else copies[0]["stage"] if copies else (speculating or [*stages])[0]
    times: dict[str, list[float]] = {"succeeded": [], "running": [], "superseded": []}
    for row in await visit.read(pages.measures, job["id"], name):
        if row["state"] in times:
            times[row["state"]].append((row["ended_at"] or visit.now) - row["started_at"])
    marks = await visit.look(_marks, job["id"], name)
    if marks is None:
        rules: Any = stages[name]["speculate"]
        middle = median(times["succeeded"]) if times["succeeded"] else None
        by_rule = max(rules["threshold"] * middle, rules["min_age"]) if rules and middle else None
        last = (copy["threshold"] for copy in copies if copy["stage"] == name)
        marks = {"median": middle, "threshold": next(last, by_rule)}
    return {
        "stage": stages[name],
        "stages": speculating,
        "chart": charts.spread(times, marks),
        "marks": marks,
    }


@router.get("/speculation")
async def speculation_page(visit: Visitor, job: Word = "", stage: Word = "") -> Response:
    if job not in ("", "all") and not (job.isdecimal() and len(job) < 19):
        raise Problem.invalid(("job", "give a job's id, or all"))
    live, copies = await visit.look(_now), await visit.read(pages.latest_copies, None, _COPIES_SEEN)
    choices = list(dict.fromkeys([*(copy["job_id"] for copy in copies), *live["jobs"]]))[:20]
    job_id = int(job) if job.isdecimal() else next(iter(choices), None)
    focus = None if job_id is None else await visit.call(get_job, job_id)
    own = await visit.read(pages.latest_copies, job_id, _COPIES_SEEN) if focus else []
    drawn = None if job == "all" else job_id
    spans = {span["id"]: span for span in await visit.read(pages.spans, drawn, TIMELINE_ATTEMPTS)}
    cut = len(spans) == TIMELINE_ATTEMPTS
    if cut:
        # An original can be much older than its copy, and a race needs both.
        copied = {
            (span["stage_id"], span["task"]): span["stage"] for span in spans.values() if span["speculative"]
        }
        for row in await visit.read(pages.attempts_of_tasks, tuple(copied)):
            spans.setdefault(row["id"], {**row, "stage": copied[row["stage_id"], row["task"]]})
    named = (*choices, *(race["job"] for race in live["races"]), job_id or 0)
    return await visit.page(
        "work/speculation.html",
        live=live,
        totals=await visit.read(pages.copy_totals, None),
        copies=[views.copy(row) for row in (own if job.isdecimal() else copies)[:ROWS]],
        beaten=[copy["original_node"] for copy in copies if copy["outcome"] == "won"],
        choices=list(dict.fromkeys([*choices, *([job_id] if focus else [])])),
        chosen=job,
        focus=focus,
        names=await visit.read(pages.job_names, named),
        timeline=charts.timeline(visit, list(spans.values())),
        cut=cut and TIMELINE_ATTEMPTS,
        spread=await _spread(visit, focus, stage, own) if focus and focus["stages"] else None,
    )
