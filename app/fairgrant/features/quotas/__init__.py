"""Per-user limits on waiting jobs and stored bytes. It refuses new work and logs, and holds jobs."""
