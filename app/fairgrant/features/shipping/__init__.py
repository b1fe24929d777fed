"""Shipped folders, and the outputs that come back. Their bytes go round the loop, and count in quotas."""
