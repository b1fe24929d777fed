"""The sample cluster of `fairgrant up --demo`. It is an ordinary client, and knows nothing of the server."""
