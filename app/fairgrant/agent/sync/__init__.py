"""Talking to the server, and remembering what it has yet to acknowledge. It starts no process."""
