"""What keeps a cluster in order beside scheduling."""
