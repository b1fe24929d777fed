"""What shipping a folder costs, beside copying it on one disk."""

import itertools
import os
import subprocess

from benchmarks.support.measure import Figure, in_turns, ratios, require, seconds

FILES, FILE_BYTES = 2000, 2000
LARGE_BYTES = 128 << 20


def shipped_folders(cluster, rounds):
    cluster.start().add_agent("a", "--workspaces", cluster.folder)
    client, numbers = cluster.client, itertools.count()

    def fresh(count, size):
        folder = cluster.work / str(next(numbers))
        for number in range(count):
            (folder / str(number % 50)).mkdir(parents=True, exist_ok=True)
            (folder / str(number % 50) / str(number)).write_bytes(os.urandom(size))
        os.sync()
        return folder

    def shell(script, folder):
        return seconds(lambda: subprocess.run(["sh", "-ec", script, folder], check=True))[0]

    def sending(count, size):
        folder = fresh(count, size)
        copy = shell('cp -r "$0" "$0.copy"; sync -f "$0"', folder)
        return seconds(lambda: client.ship(folder))[0] / copy

    def attempt():
        elapsed, job = seconds(lambda: client.submit(["/bin/true"], ship=shipment).wait(120))
        require(job.state == "succeeded", "the task to succeed")
        return elapsed

    many, large = in_turns(rounds, lambda: sending(FILES, FILE_BYTES), lambda: sending(1, LARGE_BYTES))
    shipment = client.ship(project := fresh(FILES, FILE_BYTES))
    attempts, copies = in_turns(
        rounds, attempt, lambda: shell('cp -r "$0" "$0.copy"; rm -r "$0.copy"', project)
    )
    return [
        Figure(f"Shipping {FILES:,} small files, against cp and sync", "times", many),
        Figure("Shipping a file of 128 MiB, against cp and sync", "times", large),
        Figure(f"A task in a cached folder of {FILES:,} files", "s", attempts),
        Figure("  against cp and rm", "times", ratios(attempts, copies)),
    ]
