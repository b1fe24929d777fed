"""The JSON of single features, where a client needs it as well as the server."""
