"""The server. Start at `loop`: routes hand it events, and it alone changes the core.

The process     main, app, context, companions, standby, tenure, authority, private_files
A request       prefix, gate, express, routes/, parameters, problems, keys
Who is asking   accounts, sign_ins, node_access, audit, removed_users
Scheduling      loop, signals, silence; reports come from agents, and orders go to them
Explaining      waiting, wording, estimates, cluster_views, standings, recorder, whatifs, whatif_worker
Kinds of work   gangs/, relay (Executors), scripts (Slurm's), shipments
Beside it all   log_files, operations/, pools/
"""
