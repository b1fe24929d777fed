"""How long a user's work is likely to take, from how long their like work took before.

It orders queues under `shortest` and feeds estimates. Reservations rest on time limits alone, so a wrong
guess can cost a job its place in line but never delays a reserved start.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from fairgrant.core.model.settings import StageRules

Basis = Literal["same_work", "same_user", "time_limit"]

_MOST_AVERAGES = 20_000
_ERRORS_KEPT = 500
# The latest run counts as much as all before it, since people rerun what they have just run.
_LATEST = 0.5
_HANDICAP_RUNS = 10
_LONGEST_HANDICAP = 86_400.0
_SHORTEST = 0.001


class Expectation(NamedTuple):
    seconds: float
    basis: Basis


class RunTimes:
    """Run times spread over orders of magnitude, so it is their logarithms that are averaged."""

    def __init__(self) -> None:
        self._means: OrderedDict[Hashable, float] = OrderedDict()
        # The latest run times, each as a multiple of what had been expected.
        self.errors: dict[Basis, deque[float]] = {}

    def expect(self, owner: str, rules: StageRules) -> Expectation | None:
        """For one task. None for work that is new to us and has no time limit."""
        for key in _keys(owner, rules):
            if key in self._means:
                return Expectation(math.exp(self._means[key]), "same_work")
        if rules.time_limit is None:
            return None
        if owner in self._means:
            return Expectation(rules.time_limit * math.exp(self._means[owner]), "same_user")
        return Expectation(rules.time_limit, "time_limit")

    def handicap(self, owner: str, stages: Iterable[tuple[StageRules, int]]) -> float:
        """For how long after its submit a job may be passed by shorter ones."""
        seconds = 0.0
        for rules, size in stages:
            expected = self.expect(owner, rules)
            seconds += (expected.seconds if expected else math.inf) * (1 if rules.kind.gang else size)
        return min(_HANDICAP_RUNS * seconds, _LONGEST_HANDICAP) if seconds else _LONGEST_HANDICAP

    def learn(self, owner: str, rules: StageRules, seconds: float) -> None:
        seconds = max(seconds, _SHORTEST)
        if expected := self.expect(owner, rules):
            self.errors.setdefault(expected.basis, deque(maxlen=_ERRORS_KEPT)).append(
                seconds / expected.seconds
            )
        for key in _keys(owner, rules):
            self._average(key, math.log(seconds))
        if rules.time_limit is not None:
            self._average(owner, math.log(min(seconds / rules.time_limit, 1)))

    def _average(self, key: Hashable, value: float) -> None:
        mean = self._means.pop(key, value)
        self._means[key] = mean + (value - mean) * _LATEST
        if len(self._means) > _MOST_AVERAGES:
            self._means.popitem(last=False)


def _keys(owner: str, rules: StageRules) -> tuple[Hashable, Hashable]:
    work = owner, rules.program, rules.time_limit
    return (work, rules.kind), work
