"""What a node needs to run a script as Slurm would: its variables, its array and its files."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING

from fairgrant.api import limits
from fairgrant.api.sbatch.directives import Directives

if TYPE_CHECKING:
    from fairgrant.api.jobs import JobSpec, StageSpec
    from fairgrant.api.orders import Batch

_MOST_WARNINGS = 100
_ECHOED = {
    "account": "SLURM_JOB_ACCOUNT",
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "qos": "SLURM_JOB_QOS",
}


def describe(spec: JobSpec, directives: Directives) -> Batch:
    """`spec` is the job with the directives filled in, and the last word where the two differ."""
    stage = spec.stages[0]
    spans = _spans(stage, directives)
    variables = _variables(spec, directives)
    if spans:
        variables |= {
            "SLURM_ARRAY_TASK_COUNT": stage.size,
            "SLURM_ARRAY_TASK_MIN": spans[0][0],
            "SLURM_ARRAY_TASK_MAX": spans[-1][-1],
            "SLURM_ARRAY_TASK_STEP": spans[0].step if len(spans) == 1 else 1,
        }
    return {
        "variables": {name: str(value) for name, value in variables.items()},
        "array": [(span.start, span.stop, span.step) for span in spans],
        "input": directives.text_of("input"),
        "output": directives.text_of("output") or ("slurm-%A_%a.out" if spans else "slurm-%j.out"),
        "error": directives.text_of("error"),
        "append": directives.appends,
    }


def warnings(spec: JobSpec, directives: Directives) -> list[str]:
    found = list(directives.warnings)
    waits = {job: spec.after_outcomes.get(job, "success") for job in spec.after_jobs}
    if directives.dependencies and not directives.dependencies.outcomes.items() <= waits.items():
        found.append(directives.options["dependency"].ignored("the job was given others to wait for"))
    if len(found) > _MOST_WARNINGS:
        found[_MOST_WARNINGS - 10 : -10] = [f"{len(found) - _MOST_WARNINGS:,} more lines are ignored"]
    return found


def _spans(stage: StageSpec, directives: Directives) -> list[range]:
    """An index for each task. Any sweep is an array, or else its tasks would share one output file."""
    if not directives.array:
        return [range(stage.size)] if stage.size > 1 or stage.items or stage.grid else []
    spans, left = [], stage.size
    for span in directives.array.spans:
        spans.append(span[:left])
        if not (left := left - len(spans[-1])):
            return spans
    last = spans.pop()
    return [*spans, range(last.start, last[-1] + left * last.step + 1, last.step)]


def _variables(spec: JobSpec, directives: Directives) -> dict[str, object]:
    stage, asked = spec.stages[0], directives.options
    assert stage.script
    assert stage.command
    cpu, gpu, memory = (stage.resources.get(name, 0) for name in ("cpu", "gpu", "memory"))
    cpus, tasks = max(1, int(cpu)), directives.tasks
    variables: dict[str, object] = {
        "SLURM_JOB_NAME": spec.name or posixpath.basename(stage.command[0]),
        "SLURM_CLUSTER_NAME": "fairgrant",
        "SLURM_SUBMIT_DIR": _submit_folder(stage),
        "SLURM_CPUS_ON_NODE": cpus,
        "SLURM_JOB_CPUS_PER_NODE": cpus,
        "SLURM_TASKS_PER_NODE": tasks,
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), 1),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        **{variable: asked[name].value for name, variable in _ECHOED.items() if name in asked},
        "ENVIRONMENT": "BATCH",
    }
    if stage.script.host:
        variables["SLURM_SUBMIT_HOST"] = stage.script.host
    if directives.names_tasks:
        variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = tasks
    if "ntasks-per-node" in asked:
        variables["SLURM_NTASKS_PER_NODE"] = tasks
    if cpu != directives.cpus:
        variables["SLURM_CPUS_PER_TASK"] = max(1, cpus // tasks)
    elif "cpus-per-task" in asked:
        variables["SLURM_CPUS_PER_TASK"] = int(asked["cpus-per-task"].value)
    if gpu != directives.gpus:
        variables = {name: value for name, value in variables.items() if not name.startswith("SLURM_GPUS")}
    is_as_asked = memory == directives.memory(cpu, gpu)
    for name in ("cpu", "gpu"):
        if is_as_asked and (size := directives.mebibytes[f"mem-per-{name}"]):
            return variables | {f"SLURM_MEM_PER_{name.upper()}": size}
    return variables | ({"SLURM_MEM_PER_NODE": int(memory) // limits.MIB} if memory else {})


def _submit_folder(stage: StageSpec) -> str:
    """The node reads a relative path from the working folder, which it alone knows for a shipped job."""
    if stage.ship:
        return posixpath.relpath("/", posixpath.join("/", stage.cwd or ""))
    return (stage.script and stage.script.folder) or "."
