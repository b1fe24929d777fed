"""Count primes on the cluster, with a table that each worker builds once.

Run it with a cluster up: python examples/executor.py
"""

from concurrent.futures import as_completed
from math import isqrt

from fairgrant import Executor

LIMIT = 1_000_000
SPAN = 10_000

small_primes = []


def build_table(limit):
    for number in range(2, isqrt(limit) + 1):
        if all(number % prime for prime in small_primes):
            small_primes.append(number)


def count_primes(start):
    candidates = set(range(max(start, 2), start + SPAN))
    for prime in small_primes:
        first = max(prime * prime, -(-start // prime) * prime)
        candidates.difference_update(range(first, start + SPAN, prime))
    return len(candidates)


with Executor(max_workers=8, name="primes", initializer=build_table, initargs=[LIMIT]) as pool:
    futures = [pool.submit(count_primes, start) for start in range(0, LIMIT, SPAN)]
    total = sum(future.result() for future in as_completed(futures))

print(f"{total:,} primes below {LIMIT:,}; see `fairgrant show {pool.job.id}`")
