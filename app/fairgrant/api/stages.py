"""A stage's fields, in two halves.

The *placement* half is the core's, and `translate` turns it into rules. The *execution* half is the rest.
It is stored, returned by REST and sent to the runner as it stands.
A new field of that half goes in both `StageFields` and `Execution`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from fairgrant.api import limits
from fairgrant.api.fields import Body, Duration, Environment, Hash, Labels, Names, TaskSize, Text
from fairgrant.api.sbatch.directives import Directives
from fairgrant.api.sync import Tracker

Command = Annotated[list[Text], Field(min_length=1, max_length=100_000)]


class Speculation(Body):
    """When slow tasks are copied. `true` stands for these defaults."""

    threshold: float = Field(
        default=1.5, ge=1, le=1000, description="Copy at this multiple of the median run time."
    )
    quantile: float = Field(
        default=0.25, ge=0, le=1, description="The part of the stage that must have succeeded."
    )
    min_age: Duration = Field(default=1.0, description="No younger attempt is copied.")
    after: Duration | None = Field(
        default=None, description="Copy at this age while too few tasks have ended to give a median."
    )
    max_copies: int | None = Field(
        default=None,
        ge=1,
        le=10**6,
        description="Live copies; by default 10, or half of the stage's grants.",
    )
    max_per_task: int = Field(
        default=2, ge=1, le=10, description="Copies made of one task, one after another."
    )


class Script(Body):
    """A Slurm batch script. A string stands for its text."""

    text: str = Field(description="Its #SBATCH lines fill in the fields that the job leaves out.")
    sbatch: Text = Field(default="", description="Options as on sbatch's command line, which win over those.")
    folder: Text = Field(default="", description="Where it is submitted from: the default `cwd`.")
    host: Text = Field(default="", max_length=255, description="For SLURM_SUBMIT_HOST.")

    def directives(self) -> Directives:
        try:
            return Directives(self.text, self.sbatch)
        except ValueError as error:
            raise ValueError(f"script: {error}") from None


def as_script(value: object) -> object:
    return {"text": value} if isinstance(value, str) else value


class StageFields(Body):
    command: Command | None = Field(
        default=None, description="The program and its arguments. No shell reads them."
    )
    script: Annotated[Script, BeforeValidator(as_script, json_schema_input_type=Script | str)] | None = Field(
        default=None, description="Runs in place of the command's first word, which only names it."
    )
    count: int | None = Field(
        default=None, ge=1, le=limits.TASKS_PER_JOB, strict=True, description="This many tasks, by {index}."
    )
    items: list[Text] | None = Field(
        default=None, max_length=limits.ITEMS_PER_JOB, description="A task for each."
    )
    grid: dict[str, list[Text]] | None = Field(
        default=None, max_length=32, description="A task for each combination of the values."
    )
    output: Text | None = Field(
        default=None, min_length=1, description="Where each task's {output} is published."
    )
    skip_existing: bool = Field(
        default=False, description="A task whose output exists succeeds without running."
    )
    overwrite: bool = Field(default=False, description="An output may replace a folder that is not empty.")
    resources: TaskSize = Field(default={"cpu": 1}, description="What one task needs.")
    require: Labels = Field(default={}, description="Labels that the node must have.")
    prefer: Names = Field(default=[], description="Nodes to wait for, up to `prefer_wait`.")
    prefer_wait: Duration = Field(default=3.0, le=3600, description="After this, any node will do.")
    exclude: Names = Field(default=[], description="Nodes never to use.")
    env: Environment = Field(default={}, description="Variables. Their values may have placeholders.")
    cwd: Text | None = Field(
        default=None, description="The working folder; over REST, by default the account's home."
    )
    ship: Hash | None = Field(
        default=None,
        description="A shipment's id. Each attempt runs in a copy of it, to which `cwd` is then relative.",
    )
    time_limit: Duration | None = Field(default=None, gt=0, description="For each attempt.")
    grace: Duration = Field(default=10.0, description="From SIGTERM to SIGKILL.")
    retries: int = Field(
        default=0, ge=0, le=limits.RETRIES, strict=True, description="Further tries of a failed task."
    )
    rerun: bool = Field(
        default=True, description="If false, no task is ever started a second time by itself."
    )
    max_running: int | None = Field(
        default=None, ge=1, le=10**9, strict=True, description="The most tasks at once."
    )
    speculate: Speculation | bool = Field(
        default=False, description="Copy slow tasks; the first success wins."
    )
    gang: bool = Field(default=False, description="Start all the tasks at once, and have them end as one.")
    per_node: int | None = Field(
        default=None,
        ge=1,
        strict=True,
        description="A gang's members on each node; by default as many as fit.",
    )
    rendezvous_timeout: Duration = Field(
        default=120.0, gt=0, description="How long a gang's members have to arrive, once it is granted."
    )
    tracker: Tracker | None = Field(
        default=None, description="Run XGBoost's tracker, or its federated server, beside a gang's rank 0."
    )
    tracker_python: Text | None = Field(
        default=None, min_length=1, description="Its interpreter; by default the command's, or else python3."
    )
    own_gpus: bool = Field(default=False, description="Show a member no GPU of the others on its node.")


DEFAULTS = {name: field.default for name, field in StageFields.model_fields.items()}


class Execution(TypedDict):
    """How a stage's tasks are run, as anyone may read it. Variables and a script's text travel apart."""

    command: list[str]
    grid: dict[str, list[str]] | None
    output: str | None
    skip_existing: bool
    overwrite: bool
    cwd: str | None
    ship: str | None  # a shipment's id
    time_limit: float | None  # which the core reads too
    grace: float
    rendezvous_timeout: float
    tracker: Tracker | None
    tracker_python: str | None
    own_gpus: bool


def execution_of(definition: Mapping[str, Any]) -> Execution:
    """From a stored stage or a driver's command. A field that is newer than that has its default."""
    return cast(Execution, {name: definition.get(name, DEFAULTS[name]) for name in Execution.__annotations__})
