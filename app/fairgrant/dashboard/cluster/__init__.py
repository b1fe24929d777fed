"""The pages about queues, nodes and pools."""
