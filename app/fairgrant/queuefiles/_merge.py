"""The result of an import, and laying it over a server's configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.queuefiles._document import Warnings
from fairgrant.queuefiles._files import build_configuration, lineage, plain, within

# An allocation file cannot express the first three, and its silence must not open a closed queue.
_KEPT = ("half_life", "backfill", "max_running_jobs_per_user", "submitters", "admins")


@dataclass(frozen=True)
class Imported:
    """An allocation file's configuration, with a warning for each thing skipped or read differently."""

    configuration: dict[str, Any]
    warnings: list[str]
    _implied: frozenset[str] = field(default=frozenset(), repr=False)

    def over(self, current: Mapping[str, Any]) -> "Imported":
        """This import laid over a configuration, with further warnings wherever it widens access.

        Queues that the file does not declare stay. Those that it declares take its settings, but keep
        their access lists unless it gives others.
        """
        before = Configuration.model_validate(dict(current))
        queues = {
            path: settings.model_dump(exclude_defaults=True) for path, settings in before.queues.items()
        }
        for path, settings in self.configuration["queues"].items():
            old = queues.get(path, {})
            queues[path] = {key: old[key] for key in old if key in _KEPT or path in self._implied} | settings
        users = before.max_running_jobs_by_user | self.configuration["max_running_jobs_by_user"]
        placement = self.configuration["placement"] or before.placement
        with within("with the settings already in force"):
            after = build_configuration(queues, {"placement": placement, "max_running_jobs_by_user": users})
        alone = Configuration.model_validate(self.configuration)
        return Imported(plain(after), [*self.warnings, *_widenings(before, after), *_left_open(alone, after)])


def _widenings(before: Configuration, after: Configuration) -> list[str]:
    """Who would gain rights in the queues that exist both before and after."""
    warnings = Warnings()
    for path in dict.fromkeys(["root", "root.default", *(p for p in before.queues if p in after.queues)]):
        rights = zip(("submit", "change any job"), _rights(before, path), _rights(after, path), strict=True)
        for right, old, new in rights:
            if "*" not in old and new - old:
                warnings.add(path, f"access widens: {_who(new - old)} may now {right}")
    return warnings.lines()


def _left_open(alone: Configuration, after: Configuration) -> list[str]:
    """Lists add up, so one that is kept can admit people whom the file shuts out."""
    warnings = Warnings()
    for path in alone.queues:
        meant, actual = _rights(alone, path)[0], _rights(after, path)[0]
        if "*" not in meant and actual - meant:
            warnings.add(path, f"lists already in force also admit {_who(actual - meant)}")
    return warnings.lines()


def _who(names: set[str]) -> str:
    return "everyone" if "*" in names else ", ".join(sorted(names))


def _rights(configuration: Configuration, path: str) -> tuple[set[str], set[str]]:
    """Those who may submit to a queue, and its admins."""
    queues = [configuration.queues.get(queue) or QueueSettings() for queue in lineage(path)]
    admins = {name for queue in queues for name in queue.admins}
    lists = [queue.submitters for queue in queues if queue.submitters is not None]
    return admins.union(*lists) if lists else {"*"}, admins
