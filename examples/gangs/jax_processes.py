"""JAX across processes. It reads the coordinator's address itself, but must be told the rank and the size.

fairgrant run --gang --count 2 -- python jax_processes.py
"""

import json
import os

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize(
    num_processes=int(os.environ["FAIRGRANT_SIZE"]), process_id=int(os.environ["FAIRGRANT_RANK"])
)
squares = multihost_utils.process_allgather(jax.process_index() ** 2)
print(json.dumps({"rank": jax.process_index(), "size": jax.process_count(), "squares": squares.tolist()}))
