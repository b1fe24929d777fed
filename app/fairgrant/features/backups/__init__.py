"""Backing up the database, the logs and shipped files while the server runs, and restoring them."""
