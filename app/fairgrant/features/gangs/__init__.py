"""Gangs that have been granted: the rendezvous of their members, and the values that those exchange."""
