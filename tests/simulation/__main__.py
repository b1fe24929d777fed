"""python -m tests.simulation --help"""

import gc
import time
from collections import Counter

import click

from tests.simulation.scenario import Simulation


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--seeds", default=1000, help="How many to play.")
@click.option("--replay", type=int, help="Play this seed alone, and tell all that happens.")
def main(first, seeds, replay):
    """Check the promises under simulated faults. Exits 1 if one is broken."""
    counts, failed, began = Counter(), 0, time.process_time()
    chosen = range(first, first + seeds) if replay is None else [replay]
    with Simulation() as simulation:
        gc.freeze()
        gc.set_threshold(20_000)
        for seed in chosen:
            run = simulation.play(seed, keeps_story=replay is not None)
            counts += run.counts
            if run.story:
                click.echo("\n".join(run.story))
            if run.failure:
                failed += 1
                click.echo(f"seed {seed}: {run.failure}")
            if seed % 250 == 249:
                click.echo(f"up to seed {seed}, {failed} failed", err=True)
    click.echo(", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())))
    each = (time.process_time() - began) / len(chosen)
    click.echo(f"{failed} of {len(chosen):,} seeds failed; {each:.3f} s of CPU each", err=True)
    raise SystemExit(bool(failed))


main(prog_name="python -m tests.simulation")
