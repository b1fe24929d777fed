"""YARN's two inherited timeouts and threshold, as one inherited timeout and a threshold."""

from typing import NamedTuple

from fairgrant.queuefiles._document import Warnings
from fairgrant.queuefiles._elements import Declared, Settings
from fairgrant.queuefiles._files import parent_of

_KEYS = ("minimum_timeout", "share_timeout", "threshold")
_YARN_THRESHOLD = 0.5


class _InForce(NamedTuple):
    yarn: Settings
    after: int | None
    threshold: float | None


def combine_timeouts(file: Declared, leaves: set[str]) -> None:
    """Replace the three in each queue by `preempt_after` and `preempt_threshold`, where they change."""
    defaults = {key: file.defaults[key] for key in _KEYS if key in file.defaults}
    if "older_share_timeout" in file.defaults:
        defaults.setdefault("share_timeout", file.defaults["older_share_timeout"])
    in_force = {"": _InForce({}, None, None)}
    for path, settings in file.queues.items():
        own = {key: settings.pop(key) for key in _KEYS if key in settings}
        if path == "root":
            own = defaults | own
        above = in_force[parent_of(path)]
        yarn = above.yarn | own
        after = min((own[key] for key in own if key != "threshold"), default=above.after)
        threshold = yarn.get("threshold")
        if after is not None:
            threshold = yarn.get("threshold", _YARN_THRESHOLD) if "share_timeout" in yarn else 0
        in_force[path] = _InForce(yarn, after, threshold)
        if after != above.after:
            settings["preempt_after"] = after
        if threshold != above.threshold:
            settings["preempt_threshold"] = threshold
        if path in leaves and after is not None:
            _warn_of_difference(path, in_force[path], bool(settings.get("min")), file.warnings)
    if any(state.after is not None for state in in_force.values()):
        file.warnings.add(
            "", "the preemption timeouts turn preemption on; Hadoop also needs a switch in another file"
        )


def _warn_of_difference(path: str, state: _InForce, has_minimum: bool, warnings: Warnings) -> None:
    minimum, share = state.yarn.get("minimum_timeout"), state.yarn.get("share_timeout")
    if minimum is not None and share is not None and minimum != share:
        warnings.add(
            path,
            f"minSharePreemptionTimeout ({minimum}s) and fairSharePreemptionTimeout ({share}s) "
            f"become one preempt_after of {state.after}s",
        )
    elif minimum is None and has_minimum:
        warnings.add(path, "fairSharePreemptionTimeout also lets it preempt for its minimum")
    elif share is None and not has_minimum:
        warnings.add(path, "minSharePreemptionTimeout does nothing until the queue has a minimum")
