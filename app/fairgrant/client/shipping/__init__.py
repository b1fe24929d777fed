"""Sending a working folder to the server, and fetching a job's outputs from it."""
