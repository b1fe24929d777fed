"""Managing users and tokens, and clearing up after a removed user in every other feature."""
