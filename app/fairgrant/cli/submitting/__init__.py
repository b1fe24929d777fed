"""`submit` and `run`: from options and files to a job. It may import `shared` and `jobs`."""
