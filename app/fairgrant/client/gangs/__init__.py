"""Collectives among the members of a gang. Import its names from `fairgrant.gang`."""
