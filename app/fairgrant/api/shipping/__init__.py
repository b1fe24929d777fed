"""Folders as lists of entries, and their contents as pieces. Clients, agents and the server share these."""
