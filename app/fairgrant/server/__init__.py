"""The server. Start at `loop`: routes hand it events, and it alone changes the core.

The process     startup/, app, leadership
Its parts       context lists them, and parts hands them to routes: loop, signals, sql, settings, log_files
A request       http/, auth/, routes/, problems
An agent        agents/
Explaining      wording, cluster_views

It may use the store and the core's door. It knows no feature and no page; those add themselves to `hooks`.
"""
