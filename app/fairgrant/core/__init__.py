"""Every scheduling decision. It has no clock, database, network, thread or randomness.

From outside, use only these:

engine      applies `commands`, and holds rounds
queries     answers questions
restore     rebuilds a cluster from stored state
model/      the state itself, which anyone may read and only the core changes

Behind them, `lifecycle/` is what each command does, and `schedule/` is a round.
"""
