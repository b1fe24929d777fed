"""Every scheduling decision. No clock, database, network, threads or randomness."""
