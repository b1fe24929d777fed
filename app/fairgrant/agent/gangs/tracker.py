"""XGBoost's tracker or federated server. The job's interpreter runs this text, so it stands alone."""

import json
import os
import signal
from importlib import import_module


def serve() -> None:
    settings = json.loads(os.environ["FAIRGRANT_TRACKER"])
    xgboost = import_module("xgboost")
    if tuple(map(int, xgboost.__version__.split(".")[:2])) < (2, 1):
        raise SystemExit("the tracker needs XGBoost 2.1 or later, and this is " + xgboost.__version__)
    # Neither has a timeout: the gang's deadlines and its cleanup are Fairgrant's.
    if settings["kind"] == "federated":
        if not xgboost.build_info().get("USE_FEDERATED"):
            raise SystemExit("this XGBoost has no federated learning; install xgboost, not xgboost-cpu")
        port = int(os.environ["FAIRGRANT_TRACKER_PORT"])
        kind = import_module("xgboost.federated").FederatedTracker
        tracker = kind(settings["size"], port, secure=False, timeout=0)
        tracker.start()
    else:
        kind = import_module("xgboost.tracker").RabitTracker
        tracker = kind(settings["size"], settings["address"], 0, sortby="task", timeout=0)
        tracker.start()
        port = tracker.worker_args()["dmlc_tracker_port"]
    with open(os.environ["FAIRGRANT_TRACKER_FILE"], "w") as file:
        print(port, xgboost.__version__, file=file)
    while True:
        signal.pause()


if __name__ == "__main__":
    serve()
