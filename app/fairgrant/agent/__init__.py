"""The process on each node that polls the server and runs commands.

An order goes in by link, loop, session, work, plans and runners, to runner/, which spawns the task.
Its result comes back by turns, journal and session, and a large log by pusher.
"""
