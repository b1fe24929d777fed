"""Commands for queues, nodes and pools, and views of the whole cluster. It may import `shared` and `jobs`."""
