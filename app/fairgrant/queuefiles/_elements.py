"""What an allocation file says, element by element, before any default or inheritance is applied."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from xml.etree.ElementTree import Element

from fairgrant.api import limits
from fairgrant.api.fields import check_name
from fairgrant.api.queues import full_path
from fairgrant.core.model import find_policy
from fairgrant.queuefiles import _values as values
from fairgrant.queuefiles._document import Warnings
from fairgrant.queuefiles._files import within

Dialect = Literal["YARN", "MR1", "Spark"]
Parse = Callable[[str, values.Warn], Any]
Settings = dict[str, Any]


def _policy(text: str, _: values.Warn) -> str:
    return find_policy(text.strip()).name


def _minimum(text: str, warn: values.Warn) -> values.Bound:
    if "%" in text:
        warn("is a percentage, which YARN ignores in a minimum; it takes effect here")
    return values.resources(text, warn)


def _maximum(text: str, warn: values.Warn) -> values.Bound:
    amounts = values.resources(text, warn)
    for name in ("cpu", "memory"):
        if amounts.get(name) == 0:
            warn(f"allows 0 {name}, a real cap here as in YARN: no task that asks for {name} will start")
    return amounts


def _largest_task(text: str, warn: values.Warn) -> values.Bound | None:
    if "%" in text:
        warn("is skipped: the size of a task cannot be a percentage")
        return None
    return _maximum(text, warn)


# Element -> (the setting that it gives, its parser). The timeouts and threshold are combined later.
_IN_QUEUE: dict[str, tuple[str, Parse]] = {
    "weight": ("weight", lambda text, _: values.decimal(text)),
    "schedulingPolicy": ("policy", _policy),
    "schedulingMode": ("policy", _policy),
    "minResources": ("min", _minimum),
    "minShare": ("min", lambda text, _: {"cpu": values.whole(text)}),
    "maxResources": ("max", _maximum),
    "maxChildResources": ("child_max", _maximum),
    "maxContainerAllocation": ("max_task", _largest_task),
    "maxRunningApps": ("max_running_jobs", values.job_limit),
    "maxRunningJobs": ("max_running_jobs", values.job_limit),
    "minSharePreemptionTimeout": ("minimum_timeout", values.timeout),
    "fairSharePreemptionTimeout": ("share_timeout", values.timeout),
    "fairSharePreemptionThreshold": ("threshold", values.threshold),
    "allowPreemptionFrom": ("protected", lambda text, warn: not values.boolean(text, warn)),
    "aclSubmitApps": ("submitters", values.acl),
    "aclAdministerApps": ("admins", values.acl),
}
_AT_TOP: dict[str, tuple[str, Parse]] = {
    "defaultQueueSchedulingPolicy": ("policy", _policy),
    "defaultQueueSchedulingMode": ("policy", _policy),
    "defaultPoolSchedulingMode": ("policy", _policy),
    "queueMaxResourcesDefault": ("max", _maximum),
    "queueMaxAppsDefault": ("max_running_jobs", values.job_limit),
    "poolMaxJobsDefault": ("pool_jobs", values.job_limit),
    "userMaxAppsDefault": ("user_jobs", values.job_limit),
    "userMaxJobsDefault": ("user_jobs", values.job_limit),
    "defaultMinSharePreemptionTimeout": ("minimum_timeout", values.timeout),
    "defaultFairSharePreemptionTimeout": ("share_timeout", values.timeout),
    "fairSharePreemptionTimeout": ("older_share_timeout", values.timeout),
    "defaultFairSharePreemptionThreshold": ("threshold", values.threshold),
}
_IN_USER = {tag: _IN_QUEUE[tag] for tag in ("maxRunningApps", "maxRunningJobs")}
_SKIPPED = {
    tag: reason
    for tags, reason in (
        ("maxAMShare queueMaxAMShareDefault", "jobs have no application master"),
        (
            "reservation aclSubmitReservations aclListReservations aclAdministerReservations "
            "reservation-agent reservation-policy reservation-planner",
            "there are no advance bookings",
        ),
        ("minMaps minReduces", "there are no map and reduce slots; set a minimum of cpu instead"),
        ("maxMaps maxReduces", "there are no map and reduce slots; set a maximum of cpu instead"),
        ("userQueryLimit groupQueryLimit", "it is Impala's; max_running_jobs_per_user comes nearest"),
        ("onlyCoordinators", "it is Impala's"),
    )
    for tag in tags.split()
}
_QUEUE_TAGS = ("queue", "pool")
_SPARK_TAGS = {"weight", "minShare", "schedulingMode"}
_MR1_TAGS = {
    *("minMaps", "minReduces", "maxMaps", "maxReduces", "maxRunningJobs"),
    *("userMaxJobsDefault", "poolMaxJobsDefault", "defaultPoolSchedulingMode"),
}
_PLACED_TAGS = {*_IN_QUEUE, *_AT_TOP, *_QUEUE_TAGS, "user", "queuePlacementPolicy"}


def dialect_of(top: Element) -> Dialect:
    """No file says whose it is, so go by the elements that only one of the three has."""
    tags = {element.tag for element in top.iter()}
    if "queue" in tags:
        return "YARN"
    if tags & _MR1_TAGS:
        return "MR1"
    modes = {(mode.text or "").strip().lower() for mode in top.iter("schedulingMode")}
    plain = tags <= {"allocations", "pool", *_SPARK_TAGS} and bool(modes) and modes <= {"fair", "fifo"}
    return "Spark" if "minShare" in tags or plain else "YARN"


@dataclass
class Declared:
    """Queues by full path, parents first; file-wide defaults; users' limits; the placement element."""

    dialect: Dialect
    warnings: Warnings
    queues: dict[str, Settings] = field(default_factory=dict)
    defaults: Settings = field(default_factory=dict)
    users: dict[str, Settings] = field(default_factory=dict)
    placement: Element | None = None

    def read(self, top: Element) -> None:
        queues = [child for child in top if child.tag in _QUEUE_TAGS]
        roots = [queue for queue in queues if queue.get("name", "").strip().lower() == "root"]
        for child in top:
            if child.tag in _QUEUE_TAGS:
                is_root = child.get("name", "").strip().lower() == "root"
                path = "root" if is_root else self._path("root", child)
                if roots and not is_root:
                    self.warnings.add(path, "stands beside root, which YARN refuses; it is put under root")
                self._queue(path, child)
            elif child.tag == "user":
                self._user(child)
            elif child.tag == "queuePlacementPolicy":
                if self.placement is not None:
                    self.warnings.add("", "<queuePlacementPolicy> is repeated; the last one counts")
                self.placement = child
            else:
                self._setting("", child, _AT_TOP, self.defaults)

    def _path(self, parent: str, element: Element) -> str:
        name = element.get("name", "").strip()
        with within(f"in {parent}"):
            if not name:
                raise ValueError(f'a <{element.tag}> has no name; write <{element.tag} name="...">')
            if "." in name and self.dialect == "YARN":
                raise ValueError(f"the name {name!r:.80} has a dot; nest one <queue> in another instead")
            if "." in name:
                self.warnings.add(f"pool {name!r:.80}", "each dot in the name becomes _dot_")
            elif not re.fullmatch(r"[\w@+-]+", name):
                raise ValueError(f"the name {name!r:.80} is not allowed; use letters, digits, _ and -")
            return full_path(f"{parent}.{name.replace('.', '_dot_')}")

    def _queue(self, path: str, element: Element) -> None:
        if path in self.queues:
            self.warnings.add(path, "is declared more than once; the declarations are combined")
        settings = self.queues.setdefault(path, {})
        if len(self.queues) > limits.QUEUES:
            raise ValueError(f"there are more queues than the limit of {limits.QUEUES:,}; merge some")
        is_parent = element.get("type", "").strip().lower() == "parent"
        if is_parent and path != "root":
            settings["parent"] = True
        self.warnings.attributes(path, element, ("name", "type") if is_parent else ("name",))
        for child in element:
            if child.tag in _QUEUE_TAGS:
                self._queue(self._path(path, child), child)
            else:
                with within(f"queue {path}"):
                    self._setting(path, child, _IN_QUEUE, settings)

    def _user(self, element: Element) -> None:
        name = element.get("name", "").strip()
        try:
            check_name(name)
        except ValueError as error:
            self.warnings.add("", f"a <user> is skipped: the name {error}")
            return
        self.warnings.attributes(f"user {name}", element, ("name",))
        with within(f"user {name}"):
            for child in element:
                self._setting(f"user {name}", child, _IN_USER, self.users.setdefault(name, {}))

    def _setting(
        self, place: str, element: Element, known: Mapping[str, tuple[str, Parse]], into: Settings
    ) -> None:
        tag, text = element.tag, element.text or ""
        if tag not in known:
            self._skip(place, tag, known)
            return

        def warn(message: str) -> None:
            self.warnings.add(place, f"<{tag}> {message}")

        self.warnings.attributes(place, element)
        for inner in element:
            warn(f"holds <{inner.tag[:80]}>, which is skipped")
        if self.dialect == "Spark" and tag in _SPARK_TAGS and not text.strip():
            warn("is blank and is skipped, as Spark skips it")
            return
        if self.dialect == "YARN" and (tag in _MR1_TAGS or tag == "minShare"):
            warn(f"is {'MR1' if tag in _MR1_TAGS else 'Spark'}'s and YARN ignores it; it takes effect here")
        key, parse = known[tag]
        with within(f"<{tag}>"):
            value = parse(text, warn)
        if into.get(key, value) != value:
            warn("repeats an earlier setting; the last one counts")
        if value is not None:
            into[key] = value

    def _skip(self, place: str, tag: str, known: Mapping[str, object]) -> None:
        if tag in _SKIPPED:
            self.warnings.add(place, f"<{tag}> is skipped: {_SKIPPED[tag]}")
        elif tag in _PLACED_TAGS:
            home = "in a <queue>" if tag in _IN_QUEUE else "directly under <allocations>"
            self.warnings.add(place, f"<{tag}> is skipped: it belongs {home}")
        else:
            self.warnings.unknown(place, tag, [*known, *_QUEUE_TAGS])
