"""Who is asking and what they may do: users, tokens, sessions, the audit and the server's certificates."""
