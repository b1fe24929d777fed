"""Pools: agents that the server starts through another scheduler while work waits."""
