"""What a script's directives ask for, in Fairgrant's terms."""

import posixpath
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from fairgrant.api import limits, units
from fairgrant.api.sbatch import options, values
from fairgrant.api.sbatch.options import Option

Value = TypeVar("Value")

_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
# Of the options in a group, the last one counts.
_GROUPS = (_MEMORY, ("requeue", "no-requeue"), ("cpus-per-task", "cpus-per-gpu"))
_REFUSED = {
    "test-only": "nothing is submitted; `fairgrant submit --dry-run` shows what would run",
    "wrap": "a script cannot wrap a command; use `fairgrant submit -- sh -c COMMAND`",
}
_INSTEAD = {
    "begin": "the job may start at once; --hold defers it",
    "constraint": "--require chooses nodes by label",
    "exclusive": "other tasks may share the node",
    "licenses": "--resource asks for a node's own resources",
    "mail-type": "--webhook tells of a job's end",
    "nodelist": "--prefer and --require choose nodes",
    "signal": "SIGTERM comes at the time limit, and --grace sets how long is then left",
    "wait": "`fairgrant run` waits",
}


class Directives:
    """A script with the options given beside it. Raises ValueError, naming the line."""

    def __init__(self, text: str, given: str = "") -> None:
        self.warnings: list[str] = []
        self.text = options.clean(text)
        self.options: dict[str, Option] = {}
        for option in options.read(self.text, given, self.warnings):
            self._take(option)
        self.array = self._value("array", values.array)
        self.dependencies = self._value("dependency", values.dependencies)
        self.export = self._value("export", values.export)
        self.appends = bool(self._value("open-mode", values.appends))
        self.time_limit = self._value("time", values.seconds)
        self.exclude = self._value("exclude", values.hosts)
        self.nice = self._value("nice", lambda text: values.whole(text or "100", -(10**9)))
        self.mebibytes = {name: self._value(name, values.mebibytes) for name in _MEMORY}
        self.gpu_kinds: dict[str, Option] = {}
        self.generic: dict[str, int] = {}
        self._size()
        for how in self.dependencies.stricter if self.dependencies else ():
            self.warn("dependency", f"is stricter here: {how}")
        for name in (name for name in _MEMORY if self.mebibytes[name] == 0):
            self.warn(name, "sets no limit here, but reserves no memory either")

    def text_of(self, name: str) -> str:
        return self.options[name].value if name in self.options else ""

    def warn(self, name: str, what: str) -> None:
        self.warnings.append(f"{self.options[name].where}: {self.options[name]} {what}")

    def _take(self, option: Option) -> None:
        if option.name in _REFUSED:
            raise option.refused(_REFUSED[option.name])
        if not option.is_honoured:
            self.warnings.append(option.ignored(_INSTEAD.get(option.name, "")))
        for rival in next((group for group in _GROUPS if option.name in group), ()):
            other = self.options.pop(rival, None)
            is_alongside = other and (other.where == options.GIVEN) == (option.where == options.GIVEN)
            if is_alongside and rival != option.name and "requeue" not in rival:
                raise option.refused(f"this and --{rival} exclude each other; drop one")
        self.options[option.name] = option

    def _value(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        if name not in self.options:
            return None
        try:
            return parse(self.options[name].value)
        except ValueError as error:
            raise self.options[name].refused(error) from None

    def _gpus(self, name: str) -> int:
        parse = partial(values.generic_resources, prefix="" if name == "gres" else "gpu:")
        count = 0
        for resource, kind, amount in self._value(name, parse) or ():
            if resource != "gpu":
                self.generic[resource] = amount
            elif amount:
                count += amount
                if kind:
                    self.gpu_kinds[kind] = self.options[name]
        return count

    def _size(self) -> None:
        """The whole allocation, which is granted as one slot."""
        count = partial(self._value, parse=values.whole)
        tasks, per_node, per_gpu = count("ntasks"), count("ntasks-per-node"), count("ntasks-per-gpu")
        nodes = self._value("nodes", values.node_count) or 1
        nodes = max(min(nodes, tasks), -(-tasks // (per_node or tasks))) if tasks else nodes
        gpus = max(self._gpus("gpus"), nodes * max(self._gpus("gres"), self._gpus("gpus-per-node")))
        gpus_per_task = self._gpus("gpus-per-task")
        if per_node and not tasks:
            tasks = nodes * per_node
        tasks = tasks or (gpus // gpus_per_task if gpus_per_task else gpus * (per_gpu or 0))
        self.names_tasks = bool(tasks) or nodes > 1
        self.nodes, self.tasks = nodes, tasks or nodes
        self.gpus = max(gpus, self.tasks * gpus_per_task, -(-self.tasks // per_gpu) if per_gpu else 0)
        sharers = nodes if "overcommit" in self.options else self.tasks
        self.cpus = max(
            sharers * (count("cpus-per-task") or 1),
            self.gpus * (count("cpus-per-gpu") or 0),
            nodes * (count("mincpus") or 0),
        )
        if nodes > 1:
            name = "nodes" if "nodes" in self.options else "ntasks-per-node"
            self.warn(name, f"is not kept: the resources of all {nodes:,} nodes are asked of one")
        if self.tasks > 1 and re.search(r"^[^#\n]*\bsrun\b", self.text, re.MULTILINE):
            self.warnings.append("srun starts its tasks without MPI's wiring; start MPI programs with mpirun")

    def memory(self, cpus: float, gpus: float) -> int:
        """In bytes."""
        times = zip(_MEMORY, (self.nodes, cpus, gpus), strict=True)
        return round(sum((self.mebibytes[name] or 0) * count for name, count in times) * limits.MIB)

    def under_stage(self, stage: Mapping[str, Any], folder: str) -> dict[str, Any]:
        """A stage's fields as they were sent, with the directives for those that were not."""
        asked: dict[str, Any] = {"time_limit": self.time_limit, "exclude": self.exclude}
        if self.array:
            asked["max_running"] = self.array.limit
            if all(stage.get(name) is None for name in ("count", "items", "grid")):
                asked["count"] = sum(map(len, self.array.spans))
        if "no-requeue" in self.options and not (stage.get("retries") or stage.get("speculate")):
            asked["rerun"] = False
        fields = {name: value for name, value in asked.items() if value is not None}
        fields |= {name: value for name, value in stage.items() if value is not None}
        if stage.get("ship") and stage.get("cwd") in (None, "."):
            fields["cwd"] = self._shipped_folder(folder)
        elif stage.get("cwd") is None:
            fields["cwd"] = posixpath.normpath(path) if (path := self._folder(folder)) else None
        # What is malformed is left for validation to describe.
        if isinstance(env := fields.get("env", {}), dict) and self.export:
            fields["env"] = self.export.assigned | env
        if isinstance(resources := fields.get("resources", {}), dict):
            fields["resources"] = self._resources(resources)
        return fields

    def _folder(self, folder: str) -> str:
        return posixpath.join(folder, self.text_of("chdir")) if self.text_of("chdir") else folder

    def _shipped_folder(self, folder: str) -> str | None:
        chdir = self.text_of("chdir")
        return posixpath.relpath(chdir, folder) if chdir[:1] == folder[:1] == "/" else chdir or None

    def _resources(self, given: dict[str, Any]) -> dict[str, Any]:
        amounts = {"cpu": self.cpus} | ({"gpu": self.gpus} if self.gpus else {})
        amounts |= {str(name).strip().lower(): amount for name, amount in given.items()}
        try:
            memory = self.memory(*(units.parse_number(amounts.get(name, 0)) for name in ("cpu", "gpu")))
        except ValueError:
            return amounts
        return {**amounts, "memory": memory} if memory and "memory" not in amounts else amounts

    def under_job(self, job: Mapping[str, Any]) -> dict[str, Any]:
        """Likewise for the job's own fields. Its queue is left to the server, which knows the queues."""
        asked: dict[str, Any] = {}
        if name := self.text_of("job-name"):
            asked["name"] = name[:200]
        if "hold" in self.options:
            asked["held"] = True
        if self.nice:
            asked["priority"] = -self.nice
        if self.dependencies and not job.keys() & {"after_jobs", "after_outcomes"}:
            asked["after_outcomes"] = self.dependencies.outcomes
        return asked | {name: value for name, value in job.items() if value is not None or name not in asked}
