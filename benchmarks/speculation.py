"""Our rule for copies beside no speculation and Spark's two, and a live sweep in which two attempts hang."""

import csv
import gzip
import os
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import click

from benchmarks.speculation_trials import SLOWDOWN, Rule, Trouble, synthetic, trial
from benchmarks.support.measure import Figure, require, seconds

TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/wfinstances_task_runtimes.csv.gz"
RIVALS = [
    Rule("none", speculate=False),
    Rule("Spark 1.5, 75%", spark=(1.5, 0.75)),
    Rule("Spark 3, 90%", spark=(3, 0.9)),
]
OURS = [Rule("ours"), Rule("with progress", progress="even"), Rule("bent progress", progress="bent")]
TROUBLES = {
    "clean": Trouble(),
    "slow host": Trouble(slow_hosts=1),
    "3 slow hosts": Trouble(slow_hosts=3),
    "hang": Trouble(hangs=True),
    "skew": Trouble(skew=True),
    "skew+slow+hang": Trouble(1, hangs=True, skew=True),
}
SYNTHETIC_TRIALS_PER_ROUND = {32: 20, 200: 4}


class Cell(NamedTuple):
    makespan: float
    waste: float  # as a percentage of the winners' slot time


def cells(jobs, trouble):
    """Each rule's result over the jobs, which are run times, a time limit and a seed."""
    row = {}
    for rule in RIVALS + OURS:
        results = [trial(sizes, limit, trouble, rule, seed) for sizes, limit, seed in jobs]
        makespan, wasted, useful = map(fmean, zip(*results, strict=True))
        row[rule.name] = Cell(makespan, 100 * wasted / useful)
    return row


def print_row(name, row):
    best = min(row[rule.name].makespan for rule in RIVALS)
    texts = [
        f"{makespan:,.1f}{'*' if rule in OURS and makespan > best * (1 + 1e-9) else ''} / {waste:.1f}%"
        for rule, (makespan, waste) in zip(RIVALS + OURS, row.values(), strict=True)
    ]
    click.echo(f"{name:<44}" + "".join(f"{text:>19}" for text in texts))


def print_heading(title):
    click.echo(f"\n{title:<44}" + "".join(f"{rule.name:>19}" for rule in RIVALS + OURS))


def synthetic_cases(rounds, first_seed=0):
    print_heading("makespan in s (* lost) / waste")
    table = {}
    for count, trials in SYNTHETIC_TRIALS_PER_ROUND.items():
        for name, trouble in TROUBLES.items():
            seeds = range(first_seed, first_seed + trials * rounds)
            table[count, name] = cells([(synthetic(count, trouble.skew, s), 600, s) for s in seeds], trouble)
            print_row(f"{count} tasks, {name}", table[count, name])
    return table


def real_stages():
    """The run times of each program that has 20 tasks or more and a median of a second or more."""
    stages = defaultdict(list)
    with gzip.open(TRACE, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            stages[f"{row['run'].split('/')[1]} {row['program']}"].append(float(row["runtime_s"]))
    return {name: sizes for name, sizes in stages.items() if len(sizes) >= 20 and median(sizes) >= 1}


def real_cases(first_seed=0):
    """For each trouble, every stage's row. The time limit lets the longest task finish on a slow host."""
    table = {}
    for name in ("clean", "slow host", "hang"):
        print_heading(f"real run times, {name}")
        table[name] = []
        for seed, (stage, sizes) in enumerate(real_stages().items(), first_seed):
            limit = max(20 * median(sizes), 1.2 * SLOWDOWN * max(sizes))
            repeats = 1 if name == "clean" else max(300 // len(sizes), 1)
            table[name].append(cells([(sizes, limit, (seed, n)) for n in range(repeats)], TROUBLES[name]))
            print_row(f"{stage} ({len(sizes)})", table[name][-1])
        print_row("mean, makespan as % of none's", overall(table[name]))
    return table


def overall(rows):
    return {
        name: Cell(
            fmean(100 * row[name].makespan / row["none"].makespan for row in rows),
            fmean(row[name].waste for row in rows),
        )
        for name in rows[0]
    }


def rules(cluster, rounds):
    """The virtual clock has no noise, so each figure is one value: the worst of its cases."""

    def figure(name, unit, values, at_most):
        return Figure(name, unit, [max(values)] * 2, at_most=at_most)

    def ratios(rows, rule):
        return [round(row[rule].makespan / min(row[it.name].makespan for it in RIVALS), 6) for row in rows]

    table = synthetic_cases(rounds)
    troubled = [row for (_, name), row in table.items() if name not in ("clean", "skew")]
    if TRACE.exists():
        real = real_cases()
        troubled += [overall(real["slow host"]), overall(real["hang"])]
    else:
        click.echo(f"\nThe real run times are left out: {TRACE} is absent.")
    click.echo()
    clean = [table[count, "clean"][rule].waste for count in (32, 200) for rule in ("ours", "with progress")]
    skew = [
        row["with progress"].waste / min(row[rule.name].waste for rule in RIVALS if rule.spark)
        for row in (table[32, "skew"], table[200, "skew"])
    ]
    return [
        figure("makespan over the best rival's", "times", ratios(troubled, "ours"), 1),
        figure("  with progress", "times", ratios(troubled, "with progress"), 1),
        figure("waste on clean rows", "%", clean, 1),
        figure("waste on skew, over Spark's", "times", skew, 1),
    ]


def hung_sweep(cluster, rounds):
    """64 tasks of 0.5 s on 16 slots. Two first attempts hang, one of them in the last wave."""
    script = 'case $FAIRGRANT_TASK.$FAIRGRANT_ATTEMPT in 7.1|60.1) sleep 600;; esac; sleep 0.5; echo > "$0"'

    def sweep(number):
        command, output = ["sh", "-c", script, "{output}"], f"{number}/{{index}}"
        elapsed, job = seconds(
            lambda: cluster.wait(cluster.submit(command, count=64, output=output, speculate=True))
        )
        made = os.listdir(cluster.work / str(number))
        require(job["state"] == "succeeded" and sorted(made) == sorted(map(str, range(64))), "64 outputs")
        return elapsed

    cluster.start().add_agents("a", "b", cpu=8)
    return [Figure("64 tasks of 0.5 s, two hung", "s", [sweep(n) for n in range(rounds)], at_most=4.5)]
