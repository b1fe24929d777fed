"""Fairgrant: a fair, fast batch scheduler."""
