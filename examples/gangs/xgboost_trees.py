"""One XGBoost model from rows that are spread over the members.

fairgrant run --gang --count 3 --tracker xgboost -- python xgboost_trees.py
fairgrant run --gang --count 3 --tracker federated -- python xgboost_trees.py

`CommunicatorContext(**gang.join().xgboost_args())` does the same, and also works under `python -I`.
"""

import hashlib
import json

import numpy as np
import xgboost
from xgboost import collective

with collective.CommunicatorContext():
    rank, size = collective.get_rank(), collective.get_world_size()
    # Each member has its own stretch of the line, so none could learn the whole alone.
    rows = np.random.default_rng(rank).uniform(rank, rank + 1, (200, 1))
    booster = xgboost.train({"max_depth": 4}, xgboost.DMatrix(rows, label=rows[:, 0]), num_boost_round=15)
    model = hashlib.sha256(booster.save_raw()).hexdigest()

ends = booster.inplace_predict(np.array([[0.5], [size - 0.5]])).tolist()
print(json.dumps({"rank": rank, "size": size, "model": model, "ends": ends}))
