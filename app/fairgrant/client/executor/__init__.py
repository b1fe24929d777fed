"""`fairgrant.Executor`. Workers import this package too, so it imports nothing.

In the client: `executor` is the interface, `pool` decides which worker has which call, `dispatcher` carries
the messages and `scaling` keeps the grants in step with demand. On a node: `worker` talks to the client
through `link`, and runs calls in a `child` that may crash. `wire` and `pickling` are common to both.
"""
