"""The server's checks on itself and its features. It only reads."""
