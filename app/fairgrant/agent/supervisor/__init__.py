"""Turning orders into plans, and keeping the runners that follow them. It may import `host`."""
