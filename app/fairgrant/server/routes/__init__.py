"""The REST routes, one module to a subject."""
