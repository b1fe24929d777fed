"""The production core on a virtual clock: replays of logs and of history, and forecasts."""
