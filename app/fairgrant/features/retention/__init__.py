"""Removing old jobs and logs, with all that other features keep of them."""
