"""The Python API. Import its names from `fairgrant`. It may import `api` and `connection`.

`client` and `job` are the routes as methods, over `transport`. Each folder is one feature, loaded on use.
"""
