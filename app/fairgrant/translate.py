"""From the settings that people write, once validated, to the rules that the core follows."""

import logging
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from importlib.metadata import entry_points
from typing import Any

from fairgrant.api.jobs import StageSpec
from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.api.units import to_inner
from fairgrant.core.model import (
    NO_NAMES,
    UNIT_WEIGHT,
    Bound,
    ClusterRules,
    Kind,
    PlacementRule,
    Policy,
    QueueRules,
    SpeculationRules,
    StageRules,
    find_policy,
    register_policy,
    shape_of,
)

Definition = dict[str, Any]


def register_installed_policies() -> None:
    for entry in entry_points(group="fairgrant.policies"):
        try:
            policy = entry.load()
            if not isinstance(policy(), Policy):
                raise TypeError("it is not a subclass of fairgrant.policies.Policy")
            register_policy(policy, entry.name)
        except Exception as error:
            # A broken package stops the server only if a queue needs it.
            logging.getLogger(__name__).warning(
                "skipping the policy %s (%s): %s", entry.name, entry.value, error
            )


def stage_definition(spec: StageSpec) -> Definition:
    """A stage as it is stored and shown: every setting, but not its items."""
    definition = spec.model_dump(exclude={"name", "items", "count", "speculate"})
    definition["speculate"] = speculation.model_dump() if (speculation := spec.speculation) else False
    definition["members"] = spec.size if spec.gang else 0
    definition["has_items"] = spec.items is not None
    return definition


def kind_of(
    resources: Mapping[str, float], labels: Mapping[str, str], gang: int = 0, per_node: int = 0
) -> Kind:
    return _kind(tuple(resources.items()), tuple(labels.items()), gang, per_node)


# Many jobs are alike in these, and can share one object.
@lru_cache(maxsize=1024)
def _kind(
    resources: tuple[tuple[str, float], ...], labels: tuple[tuple[str, str], ...], gang: int, per_node: int
) -> Kind:
    return Kind(shape_of(to_inner(dict(resources))), tuple(sorted(labels)), gang, per_node)


def names(listed: list[str]) -> frozenset[str]:
    return frozenset(listed) if listed else NO_NAMES


def stage_rules(name: str, definition: Definition) -> StageRules:
    gang = definition["members"], definition["per_node"] or 0
    return StageRules(
        name=name,
        kind=kind_of(definition["resources"], definition["require"], *gang),
        after=tuple(definition["after"]),
        prefer=names(definition["prefer"]),
        prefer_wait=definition["prefer_wait"],
        exclude=names(definition["exclude"]),
        time_limit=definition["time_limit"],
        retries=definition["retries"],
        rerun=definition["rerun"],
        max_running=definition["max_running"],
        speculation=SpeculationRules(**definition["speculate"]) if definition["speculate"] else None,
        program=" ".join([word for word in definition["command"][:8] if word[:1] != "-"][:2])[:200],
        publishes=definition["output"] is not None or definition["ship"] is not None,
    )


def queue_rules(settings: QueueSettings) -> QueueRules:
    """Raises ValueError if the policy is not registered."""
    policy = find_policy(settings.policy)
    return QueueRules(
        weight=round(settings.weight * UNIT_WEIGHT),
        policy=policy(settings.fair_resource),
        minimum=_bound(settings.min),
        maximum=_bound(settings.max),
        max_task=to_inner(settings.max_task),
        max_running_jobs=settings.max_running_jobs,
        max_running_jobs_per_user=settings.max_running_jobs_per_user,
        preempt_after=settings.preempt_after,
        preempt_threshold=settings.preempt_threshold,
        protected=settings.protected,
        half_life=settings.half_life,
        backfill=settings.backfill,
        submitters=None if settings.submitters is None else tuple(settings.submitters),
        admins=tuple(settings.admins),
        parent=settings.parent,
        child_maximum=_bound(settings.child_max),
        written=settings.model_copy(update={"policy": policy.name}).model_dump(exclude_defaults=True),
    )


def cluster_rules(configuration: Configuration) -> ClusterRules:
    def placement(rule: Any) -> PlacementRule:
        return PlacementRule(rule.rule, rule.create, rule.queue, rule.under and placement(rule.under))

    return ClusterRules(
        placement=tuple(placement(rule) for rule in configuration.placement),
        max_running_jobs_by_user=dict(configuration.max_running_jobs_by_user),
        written=configuration.model_dump(exclude={"queues"}, exclude_defaults=True),
    )


def _bound(amounts: Mapping[str, float | str]) -> Bound:
    return {
        name: Fraction(value.rstrip("%")) / 100 if isinstance(value, str) else to_inner({name: value})[name]
        for name, value in amounts.items()
    }
