"""python -m tests.compatibility --help"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import click

from tests.compatibility import formats, scene, surface
from tests.harness import Cluster, Postgres

afresh_option = click.option(
    "--afresh", is_flag=True, help="Forget all that was recorded. Only for what no release has had."
)


@click.group()
def main():
    """Record what later versions must keep."""


@main.command("surface")
@afresh_option
def record_surface(afresh):
    """Add what is new in REST, the command line and the Python API."""
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        lines = surface.current(cluster.start().url)
    if afresh:
        surface.RECORDING.unlink(missing_ok=True)
    if broken := surface.record(lines):
        raise click.ClickException("\n".join(["nothing was recorded, since programs would break:", *broken]))
    click.echo(f"{surface.RECORDING} has {len(lines):,} lines.")


@main.command("format")
@afresh_option
def record_format(afresh):
    """Store a cluster in the present format, on SQLite and on PostgreSQL."""
    target = formats.FOLDER / formats.present()
    if target.exists() and not afresh:
        raise click.ClickException(f"format {target.name} is recorded already, and a recording never changes")
    if not Postgres.find_binaries():
        raise click.ClickException("PostgreSQL is not installed; on Debian, apt-get install postgresql")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Postgres()) as postgres:
        draft = Path(folder, "draft")
        draft.mkdir()
        formats.write_migrations(draft)
        for kind, url in (("sqlite", None), ("postgresql", postgres.create_database())):
            with Cluster(Path(folder, kind), database=url, program=scene.PROGRAM) as cluster:
                formats.pack(cluster, scene.play(cluster), draft / f"{kind}.tar.gz")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(draft, target)
    click.echo(f"Format {target.name} is in {target}.")


main(prog_name="python -m tests.compatibility")
