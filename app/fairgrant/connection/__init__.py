"""How agents and clients find their server, come to trust it, and reach it. It may import only `api`."""
