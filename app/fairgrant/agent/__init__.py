"""The process on each node that polls the server and runs commands."""
