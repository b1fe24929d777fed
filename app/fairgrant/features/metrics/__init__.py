"""Prometheus metrics and log events. It only reads, from the loop and from other features."""
