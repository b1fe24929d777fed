"""The command that the demo's jobs run: some hashing in steps, with progress and a log.

It imports little, since many start each second.
"""

import hashlib
import os
import random
import sys
import time

SLOW_NODE = "old-1"
SLOWDOWN = 6
_STEPS = 10


def main(seconds: float, item: str) -> None:
    node = os.environ["FAIRGRANT_NODE"]
    seconds *= random.uniform(0.8, 1.2) * (SLOWDOWN if node == SLOW_NODE else 1)
    data = random.randbytes(random.randint(1, 4) << 20)
    print(f"{item}: read {len(data) >> 20} MiB on {node}", flush=True)
    for step in range(1, _STEPS + 1):
        time.sleep(seconds / _STEPS)
        if "corrupt" in item and step == 3:
            sys.exit(f"{item}: block {step} does not match its checksum")
        digest = hashlib.sha256(data[step::_STEPS]).hexdigest()
        print(f"block {step:2} of {_STEPS}  sha256 {digest[:40]}", flush=True)
        with open(os.environ["FAIRGRANT_PROGRESS"], "w") as progress:
            progress.write(str(step / _STEPS))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2])
