"""Successive halving: a search whose next task depends on the results so far.

Eight learning rates are each trained briefly. The better half go on for four times as long, and so on until
one is left. Run it with a cluster up: python examples/driver.py
"""

import sys

from fairgrant import Client

TRAIN = """
import sys
rate, steps, weight = float(sys.argv[1]), int(sys.argv[2]), 0.0
for _ in range(steps):
    weight -= rate * 2 * (weight - 3)
print(abs(weight - 3))
"""
TRIES = 3


def train_all(driver, rates, steps):
    """Each rate's loss. A rate whose command fails is tried again on another node."""
    losses, failures = {}, dict.fromkeys(rates, 0)
    for rate in rates:
        driver.request(rate, type=f"steps{steps}")
    for event in driver:
        request, rate = event.request, event.request.task
        if event.kind == "granted":
            driver.run(request, [sys.executable, "-c", TRAIN, rate, steps], time_limit="1m")
        elif event.kind == "revoked" and rate not in losses:
            driver.request(rate, type=request.type)
        elif event.kind == "finished" and event.command.attempt["state"] == "succeeded":
            losses[rate] = float(event.command.logs())
            driver.finish(rate)
        elif event.kind == "finished" and event.command.attempt["state"] == "failed":
            failures[rate] += 1
            if failures[rate] == TRIES:
                raise RuntimeError(event.command.logs(stream="stderr").decode())
            driver.hand_back(request)
    return losses


def main():
    rates, steps = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.95, 1.1], 1
    with Client() as client, client.driver("halving") as driver:
        while len(rates) > 1:
            losses = train_all(driver, rates, steps)
            rates = sorted(rates, key=losses.get)[: len(rates) // 2]
            print(f"after {steps} steps, keeping {rates}")
            steps *= 4
    print(f"best rate: {rates[0]}")


if __name__ == "__main__":
    main()
