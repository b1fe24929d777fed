"""Samples of use and shares over time. It only reads the core."""
