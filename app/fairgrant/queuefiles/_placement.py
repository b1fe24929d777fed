"""YARN's <queuePlacementPolicy> as placement rules."""

from collections.abc import Collection
from xml.etree.ElementTree import Element

from fairgrant.api.queues import PlacementRule
from fairgrant.queuefiles import _values as values
from fairgrant.queuefiles._document import Warnings
from fairgrant.queuefiles._files import within

_RULES = {
    "specified": "specified",
    "user": "user",
    "nesteduserqueue": "user",
    "primarygroup": "primary_group",
    "secondarygroupexistingqueue": "any_group",
    "default": "default",
    "reject": "reject",
}
_NESTING = ("user", "primary_group", "any_group")


def read_placement(policy: Element, queues: Collection[str], warnings: Warnings) -> list[PlacementRule]:
    rules: list[PlacementRule] = []
    decided = False
    for number, element in enumerate(policy, 1):
        place = f"placement rule {number}"
        with within(place):
            rule = _rule(element, place, warnings)
        if rule is None:
            continue
        if decided:
            warnings.add(place, "follows a rule that always decides, which YARN refuses; it is kept")
        named = rule.under or rule
        if named.queue and not named.create and named.queue not in {*queues, "root", "root.default"}:
            warnings.add(place, f"names {named.queue}, which the file lacks; it is idle until that exists")
        rules.append(rule)
        decided = decided or _always_decides(rule)
    if rules and not decided:
        warnings.add("", "no placement rule always decides, so a job that none of them places is refused")
    return rules


def _always_decides(rule: PlacementRule) -> bool:
    if rule.rule == "reject" or (rule.rule == "default" and rule.queue in (None, "root.default")):
        return True
    creates = rule.create and rule.rule in ("user", "primary_group", "default")
    return creates and (rule.under is None or _always_decides(rule.under))


def _rule(element: Element, place: str, warnings: Warnings) -> PlacementRule | None:
    name = element.get("name", "").strip() if element.tag == "rule" else element.tag
    kind = _RULES.get(name.lower())
    if kind is None:
        warnings.add(place, f"{name!r:.80} is not a known rule and is skipped")
        return None
    if element.tag != "rule":
        warnings.add(place, f'<{name}> is read as <rule name="{name}">; YARN 3 ignores this early spelling')
    warnings.attributes(place, element, ("name", "create", *(["queue"] if kind == "default" else [])))
    create = values.boolean(element.get("create", "true"), lambda text: warnings.add(place, f"create {text}"))
    under = None
    if len(element) and kind not in _NESTING:
        warnings.add(place, f"{name} takes no inner rule; what it holds is skipped")
    elif len(element) or name.lower() == "nesteduserqueue":
        under = _rule(element[-1], place, warnings) if len(element) else None
        if len(element) > 1:
            warnings.add(place, f"{name} has several inner rules; the last one counts")
        # Without its inner rule it would place jobs directly under root, which the file never meant.
        if under is None or under.under or under.rule == "reject":
            warnings.add(place, f"{name} is skipped: it needs one inner rule that names a queue by itself")
            return None
    if kind == "any_group":
        warnings.add(place, f"{name} tries the primary group too, as YARN 3.4 does but its manual does not")
    return PlacementRule.model_validate(
        {
            "rule": kind,
            "create": create and kind not in ("any_group", "reject"),
            "queue": (element.get("queue", "").strip() or None) if kind == "default" else None,
            "under": under,
        }
    )
