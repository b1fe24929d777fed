"""SQL for the core: load the live state, commit changes, and read jobs and their history.

It knows nothing of HTTP or of features. Those define their own tables on `tables.metadata`.
"""
