"""Fetching and caching shipped folders, and sending outputs back. It may import `sync` and `host`."""
