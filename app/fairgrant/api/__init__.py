"""The JSON that crosses HTTP, shared by server, agent and client."""
