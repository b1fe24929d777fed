"""Running the simulator on the cluster's own state: estimates for `why`, and what-ifs. It changes nothing."""
