"""Telling a user's own server that a job has ended. The commit that ends the job stores the delivery."""
