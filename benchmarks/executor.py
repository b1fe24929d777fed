"""No-op calls through `submit` on two workers, beside ProcessPoolExecutor, Ray and Dask."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import calls
from benchmarks.measure import Figure, in_turns, ratios
from benchmarks.peers import Peer
from fairgrant import Executor

CALLS = 3000
LONE_CALLS = 50
OTHERS = ("ProcessPoolExecutor", "Ray", "Dask")


def no_op_calls(cluster, rounds):
    cluster.start().add_agent("a", cpu=calls.SLOTS)
    with (
        Peer("benchmarks.calls", "ray", cluster.folder) as ray,
        Peer("benchmarks.calls", "dask", cluster.folder) as dask,
        ProcessPoolExecutor(calls.SLOTS, multiprocessing.get_context("spawn")) as local,
        Executor(calls.SLOTS, client=cluster.client, idle_timeout="1h") as pool,
    ):

        def samples(what, count):
            here = [partial(calls.of_executor(each)[what], count) for each in (pool, local)]
            return in_turns(rounds, *here, *(partial(peer.measure, what, count) for peer in (ray, dask)))

        rates, latencies = samples("rate", CALLS), samples("latency", LONE_CALLS)
    ours, stdlib, *peers = rates
    return [
        Figure(f"{CALLS:,} no-op calls", "calls/s", ours),
        *(Figure(f"  {name}", "calls/s", each) for name, each in zip(OTHERS, rates[1:], strict=True)),
        Figure("  ratio to the better peer", "times", ratios(ours, map(max, *peers)), at_least=2),
        Figure("  ratio to ProcessPoolExecutor", "times", ratios(ours, stdlib)),
        Figure("One call, submit to result", "ms", latencies[0]),
        *(Figure(f"  {name}", "ms", each) for name, each in zip(OTHERS, latencies[1:], strict=True)),
    ]
