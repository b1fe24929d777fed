"""The process on each node that polls the server and runs commands. It may import `api` and `connection`.

An order comes in by sync/link, loop and sync/session to work. That has supervisor/plans make a plan of it,
and supervisor/runners hand the plan to runner/, which spawns the task. Its result goes back by work,
sync/turns, sync/journal and sync/session, and a large log by sync/pusher.
"""
