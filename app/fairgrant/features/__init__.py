"""One folder for each feature, with its own models, tables, routes and hooks.

A feature may use the server, the store, the core's door and other features, without a cycle. The server knows
none of them: each adds itself to `server.hooks`, and `fairgrant.serve` puts them together.
"""
