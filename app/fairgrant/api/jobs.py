"""The body of POST /jobs."""

import math
import re
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from fairgrant.api import limits, outputs, placeholders
from fairgrant.api.fields import Id, Name, Names, Priority, Title, Webhook
from fairgrant.api.stages import DEFAULTS, Script, Speculation, StageFields, as_script
from fairgrant.api.submitter import Submitter

# torchrun, then before the script's name an option that makes each member a world of its own.
_TORCHRUN_ALONE = re.compile(
    r"(?:\btorchrun|torch\.distributed\.(?:run|launch))(?:\s+(?!\S*\.py\b)[^\s;&|]+){0,40}?"
    r"\s+(--standalone|--nnodes[=\s]+1)(?=\s|$)"
)


class StageSpec(StageFields):
    name: Name
    after: Names = Field(default=[], description="Stages that must succeed first.")

    @property
    def size(self) -> int:
        if self.grid:
            return math.prod(len(values) for values in self.grid.values())
        return len(self.items) if self.items else self.count or 1

    @property
    def speculation(self) -> Speculation | None:
        if isinstance(self.speculate, Speculation):
            return self.speculate
        return Speculation() if self.speculate else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_command(self.command, self.env, self.cwd, self.ship)
        self._check_tasks()
        self._check_output()
        self._check_gang()
        if not self.rerun and (self.retries or self.speculate):
            raise ValueError("rerun: false forbids retries and speculate; allow reruns, or drop those")
        if both := set(self.prefer) & set(self.exclude):
            raise ValueError(f"prefer: {min(both)!r} is also excluded; remove it from prefer or exclude")
        return self

    def _check_tasks(self) -> None:
        given = [name for name in ("count", "items", "grid") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{given[0]}: give only one of {' and '.join(given)}")
        if self.items == [] or self.grid == {}:
            raise ValueError(f"{given[0]}: this is empty, so there is nothing to run; give at least one")
        for key, values in (self.grid or {}).items():
            if not (key.isascii() and key.isidentifier()) or key in placeholders.BUILT_IN:
                raise ValueError(f"grid: {key!r:.80} cannot be a key; use another word of letters and digits")
            if not values:
                raise ValueError(f"grid: {key!r} has no values; give at least one")
        if sum(len(value) + 3 for values in (self.grid or {}).values() for value in values) > limits.MIB:
            raise ValueError("grid: its values are longer than 1 MiB in all; list them as items instead")
        if self.size > limits.TASKS_PER_JOB:
            raise ValueError(f"grid: {self.size:,} tasks is past the limit of {limits.TASKS_PER_JOB:,}")
        used = placeholders.names_in([*self._templates(), self.output or ""])
        self._check_spelling(used)
        if self.items is None and (unfilled := used & {"item", "stem"}):
            name = min(unfilled)
            raise ValueError(f"command: {{{name}}} needs items; give some, or write {{{{{name}}}}} for text")

    def _templates(self) -> list[str]:
        return [*(self.command or []), *self.env.values()]

    def _check_spelling(self, used: set[str]) -> None:
        """Other braces pass as text, so a slip would run every task with the same literal."""
        known = [*(self.grid or ()), *placeholders.BUILT_IN]
        for name in sorted(used.difference(known))[:100]:
            meant = [*(self.grid or ())]
            if self.items and not used & {"item", "stem"}:
                meant += ["item", "stem"]
            if (self.count or 1) > 1 and "index" not in used:
                meant.append("index")
            if near := placeholders.resembled(name, meant):
                problem = f"{{{name}}} is not a placeholder, but is close to {{{near}}}"
                raise ValueError(f"command: {problem}; write that, or {{{{{name}}}}} for the text")

    def _check_gang(self) -> None:
        if not self.gang:
            for name in ("per_node", "rendezvous_timeout", "tracker", "tracker_python", "own_gpus"):
                if getattr(self, name) != DEFAULTS[name]:
                    raise ValueError(f"{name}: this is for gangs; add gang, or leave it out")
            return
        if self.script:
            raise ValueError("gang: a script runs on one node; submit the gang's command itself")
        if self.tracker_python and not self.tracker:
            raise ValueError("tracker_python: this gang has no tracker; add tracker, or leave it out")
        if self.size > limits.GANG_MEMBERS:
            raise ValueError(f"gang: {self.size:,} members is past the limit of {limits.GANG_MEMBERS:,}")
        for name in ("speculate", "max_running", "skip_existing"):
            if getattr(self, name):
                raise ValueError(f"{name}: a gang's members all run together, so this cannot apply; drop it")
        if self.size % (self.per_node or 1):
            raise ValueError(f"per_node: {self.per_node} does not divide the gang's {self.size} members")
        if self.size > 1 and (alone := _TORCHRUN_ALONE.search(" ".join(self.command or []))):
            raise ValueError(
                f"command: with {alone[1]}, each of the gang's {self.size} members would train a model of "
                "its own; leave it out, as in `fairgrant run --gang --count 2 --gpu 4 -- torchrun train.py`"
            )
        if self.resources.get("gpu", 0) % 1:
            raise ValueError("resources: a gang's members need whole GPUs; ask for 1 or more, or none")

    def _check_output(self) -> None:
        wanted = "output" in placeholders.names_in(self._templates())
        if self.output is None:
            if wanted:
                raise ValueError("output: the command has {output}, but no output is set; give its path")
            if self.skip_existing:
                raise ValueError("skip_existing: this needs an output to look for; add one")
            if self.overwrite:
                raise ValueError("overwrite: this needs an output to replace; add one")
            return
        if not wanted:
            raise ValueError("output: the command has no {output}; put it where the result is written")
        if "output" in placeholders.names_in([self.output]):
            raise ValueError("output: this names the final path, so it cannot contain {output}")
        if self.size > limits.ITEMS_PER_JOB:
            raise ValueError(f"output: a stage with outputs has up to {limits.ITEMS_PER_JOB:,} tasks")


def check_command(
    command: list[str] | None, env: dict[str, str], cwd: str | None, ship: str | None = None
) -> None:
    if not command or not command[0]:
        raise ValueError('command: it is empty; name a program, like ["echo", "hello"]')
    if sum(map(len, [*command, *env, *env.values()])) > limits.COMMAND_BYTES:
        raise ValueError("command: with its environment it is past the limit of 1 MiB; put data in a file")
    if ship and cwd is not None and outputs.leaves_folder(cwd):
        raise ValueError(f"cwd: {cwd!r:.80} is outside the shipped folder; give a relative path, or none")
    if not ship and cwd is not None and not cwd.startswith("/"):
        raise ValueError(f"cwd: {cwd!r:.80} is relative; give an absolute path")


class JobSpec(StageFields):
    """A job. One with a single stage may put that stage's fields at the top."""

    model_config = {  # noqa: RUF012
        "json_schema_extra": {"examples": [{"command": ["echo", "{index}"], "count": 3}]}
    }

    name: Title | None = Field(default=None, description="By default, the program's name.")
    queue: Title | None = Field(default=None, description="By default, the placement rules choose.")
    priority: Priority = Field(default=0, description="Higher goes first among your jobs in the queue.")
    after_jobs: list[Id] = Field(
        default=[], max_length=limits.NAMES_IN_A_LIST, description="Jobs that must succeed first."
    )
    after_outcomes: dict[Annotated[int, Field(ge=1, le=2**63 - 1)], Literal["success", "failure", "any"]] = (
        Field(
            default={},
            max_length=limits.NAMES_IN_A_LIST,
            description="More jobs to wait for, each with how it must end. Cancelled counts as failure.",
        )
    )
    held: bool = Field(default=False, description="Start on hold.")
    webhook: Webhook | None = Field(default=None, description="Gets a signed POST when the job ends.")
    submitter: Submitter | None = Field(
        default=None, description="The environment, umask and limits of the process that submits it."
    )
    stages: list[StageSpec] = Field(
        default=[], max_length=limits.STAGES_PER_JOB, description="For a job of several stages."
    )

    @property
    def title(self) -> str:
        program = (self.stages[0].command or [""])[0]
        return self.name or (program.rpartition("/")[2] or program)[:200]

    @model_validator(mode="before")
    @classmethod
    def _follow_script(cls, data: Any) -> Any:
        """Fill in what a script's directives ask for. What is malformed is left for validation."""
        if not isinstance(data, dict):
            return data
        stages = data.get("stages")
        stage = stages[0] if isinstance(stages, list) and len(stages) == 1 else data
        if not isinstance(stage, dict) or stage.get("script") is None:
            return data
        try:
            script = Script.model_validate(as_script(stage["script"]))
        except ValidationError:
            return data
        directives = script.directives()
        fields = {"command": ["script"], **directives.under_stage(stage, script.folder)}
        fields["script"] = script.model_dump() | {"text": directives.text}
        return directives.under_job(fields if stage is data else {**data, "stages": [fields]})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.after_outcomes:
            self.after_jobs = list(dict.fromkeys([*self.after_jobs, *self.after_outcomes]))
            self.after_outcomes = {job: how for job, how in self.after_outcomes.items() if how != "success"}
        if len(self.stages) > 1 and any(stage.script for stage in self.stages):
            raise ValueError("script: a script is a whole job; submit it apart from the other stages")
        on_top = self.model_fields_set & DEFAULTS.keys()
        if not self.stages:
            # With the defaults too, which are slow to copy again.
            fields = {name: getattr(self, name) for name in DEFAULTS}
            self.stages = [StageSpec.model_construct({"name", *on_top}, name="main", after=[], **fields)]
            self.stages[0]._check()  # type: ignore[operator]
        elif on_top:
            raise ValueError(f"{min(on_top)}: a job with stages takes this inside each stage; move it")
        self._check_order()
        if (tasks := sum(stage.size for stage in self.stages)) > limits.TASKS_PER_JOB:
            raise ValueError(f"stages: {tasks:,} tasks is past the limit of {limits.TASKS_PER_JOB:,}")
        if sum(len(stage.items or ()) for stage in self.stages) > limits.ITEMS_PER_JOB:
            raise ValueError(f"items: a job has up to {limits.ITEMS_PER_JOB:,}; split it")
        return self

    def _check_order(self) -> None:
        after: dict[str, list[str]] = {}
        for stage in self.stages:
            if stage.name in after:
                raise ValueError(f"stages: two are called {stage.name!r}; rename one")
            after[stage.name] = stage.after
        for name, earlier in after.items():
            if unknown := set(earlier) - after.keys():
                raise ValueError(f"after: stage {name!r} waits for {min(unknown)!r}, which is not a stage")
        try:
            TopologicalSorter(after).prepare()
        except CycleError as error:
            raise ValueError(f"after: stages wait for each other: {' -> '.join(error.args[1])}") from None

    def check_outputs(self) -> None:
        """Raises ValueError. It is apart from validation, so that a server can run it off its event loop."""
        outputs.check([vars(stage) for stage in self.stages], limits.ITEMS_PER_JOB)
