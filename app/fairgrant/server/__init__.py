"""The scheduling loop, authentication and the REST routes."""
