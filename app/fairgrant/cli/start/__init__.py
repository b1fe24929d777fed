"""Commands that start a server or an agent. It may import `shared`, the server and the agent."""
