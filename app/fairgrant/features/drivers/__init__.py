"""Programs that make their job's requests themselves, and the relay between an Executor and its workers."""
