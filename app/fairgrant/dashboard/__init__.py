"""The dashboard: pages rendered on the server, which a browser asks for again when told that they changed."""
