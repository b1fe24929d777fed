"""What each command does to the model. It grants nothing by itself, and knows nothing of `schedule/`."""
