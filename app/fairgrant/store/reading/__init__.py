"""Reading jobs and their history for the routes, a page at a time."""
