"""The small process that runs one turn at a time for its agent.

It starts without site-packages, and every import delays a first task, so these modules use few.
"""
