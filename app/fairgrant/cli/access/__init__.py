"""Commands for logins, users and tokens. It may import `shared`."""
