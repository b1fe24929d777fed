"""The small process that runs one turn at a time for its agent.

`turn` takes each task through the `steps/` that its plan asks for. Inside the last of them, `launcher`
starts the command, `attempt` watches its processes, and `capture` reads its logs.

A runner starts without site-packages, and every import delays a first task, so these modules use few.
"""
