"""The pages about users, signing in and upkeep."""
