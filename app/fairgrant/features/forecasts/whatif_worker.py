"""One what-if, in a process of its own: a pickled order on standard input, and lines of JSON back."""

import json
import os
import pickle
import sys
import time
from typing import Any

from pydantic import ValidationError

from fairgrant import translate
from fairgrant.api.features.whatifs import WhatIfSpec
from fairgrant.api.fields import describe_errors
from fairgrant.features.forecasts.periods import read_period
from fairgrant.simulator.whatif import what_if
from fairgrant.store.database import Database


def main() -> None:
    order = pickle.load(sys.stdin.buffer)
    os.nice(10)
    translate.register_installed_policies()
    told_at = 0.0

    def progress(part: float) -> None:
        nonlocal told_at
        # If the server has died, this write is also what ends the process.
        if time.monotonic() - told_at > 0.2:
            told_at = time.monotonic()
            _tell(progress=part)

    try:
        if (period := order.get("period")) is None:
            with Database(order["database"]).engine.connect() as connection:
                period = read_period(connection, *order["times"])
        _tell(result=what_if(period, WhatIfSpec.model_validate(order["spec"]), progress), progress=1)
    except ValidationError as error:
        _tell(error=": ".join(describe_errors(error.errors())[0]))
    except ValueError as error:
        _tell(error=str(error))


def _tell(**news: Any) -> None:
    print(json.dumps(news), flush=True)


if __name__ == "__main__":
    main()
