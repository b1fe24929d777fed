"""What spares a round from looking at every request. docs/internals/round.md says how far it may differ.

line       passes over a user's like requests together, and queues in which nothing could start
room       knows which kinds of request still fit somewhere
at_limit   remembers from round to round the queues and users that their own limits stop
"""
