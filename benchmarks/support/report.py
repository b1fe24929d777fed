"""Figures as a Markdown table, printed row by row and padded to be read in a terminal too."""

import os
import platform
import re
import sqlite3
import statistics
import subprocess
from pathlib import Path

import psutil

from tests.harness import Postgres

_LINE = "| {:<23} | {:<52} | {:>21} | {:>18} | {:<20} |"
HEAD = "\n".join(
    _LINE.format(*cells)
    for cells in (
        ("Benchmark", "Measure", "Median", "Quartiles", "Target"),
        ("---", "---", "---:", "---:", "---"),
    )
)


def lines(name, database, figures):
    labels = [_label(name, database)] + [""] * len(figures)
    return "\n".join(
        _LINE.format(label, *_cells(figure)) for label, figure in zip(labels, figures, strict=False)
    )


def failure(name, database, error):
    cause = f"{type(error).__name__}: {error}".splitlines()[0].replace("|", "/")
    return _LINE.format(_label(name, database), cause[:200], "", "", "**failed**")


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        f"Linux {platform.release().partition('-')[0]}",
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
    ]
    if binaries := Postgres.find_binaries():
        version = subprocess.check_output([binaries / "postgres", "--version"], text=True).split()[2]
        parts.append(f"PostgreSQL {version}")
    return ", ".join(parts) + "."


def _label(name, database):
    return f"`{name}`, {database}" if database else f"`{name}`"


def _cells(figure):
    spread = ""
    if len(figure.samples) > 1:
        low, _, high = statistics.quantiles(figure.samples, method="inclusive")
        spread = f"{_number(low)} to {_number(high)}"
    verdicts = [f"{figure.target}: {'**missed**' if figure.missed else 'met'}"] if figure.target else []
    if figure.aim:
        verdicts.append(f"aim {figure.aim:g}: {'met' if figure.median >= figure.aim else 'not met'}")
    # Markdown drops plain spaces at the start of a cell.
    name = re.sub("^ +", lambda spaces: "\N{EN SPACE}" * len(spaces[0]), figure.name)
    return name, f"{_number(figure.median)} {figure.unit}".strip(), spread, "; ".join(verdicts)


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
