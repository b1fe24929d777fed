"""Timing, and the figures that come of it."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path


class Void(Exception):
    """The work was not done as the benchmark asked."""


@dataclass(frozen=True)
class Options:
    rounds: int
    scale: float
    slots: int
    task_seconds: float
    profile: Path | None

    def scaled(self, size):
        return max(round(size * self.scale), 1)


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: list[float]
    at_least: float | None = None
    at_most: float | None = None
    aim: float | None = None  # hoped for, at least; falling short is no miss

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def missed(self):
        too_low = self.at_least is not None and self.median < self.at_least
        return too_low or (self.at_most is not None and self.median > self.at_most)

    @property
    def target(self):
        if self.at_least is not None:
            return f">= {self.at_least:,g}"
        return "" if self.at_most is None else f"<= {self.at_most:,g}"


def seconds(action):
    """How long the action took, and what it returned."""
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def in_turns(rounds, *contenders):
    """Each contender's samples. They alternate, so that a noisy minute hits all alike, after one warm-up."""
    table = [[contender() for contender in contenders] for _ in range(rounds + 1)]
    return [list(column) for column in zip(*table[1:], strict=True)]


def ratios(numerators, denominators):
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]


def require(condition, what):
    """A figure for work that was not really done is worse than none."""
    if not condition:
        raise Void(f"The benchmark is void: expected {what}.")
