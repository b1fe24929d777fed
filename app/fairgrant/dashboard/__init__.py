"""The dashboard: pages rendered on the server, which a browser asks for again when told that they changed.

Start at `visit`. Pages call the server's and the features' routes, and only `fairgrant.serve` imports them.
"""
