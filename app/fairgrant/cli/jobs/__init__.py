"""Commands that list, follow and change jobs. It may import `shared`."""
