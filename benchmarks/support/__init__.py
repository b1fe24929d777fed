"""What the benchmarks share: timing, reporting, stored histories, and the other tools to compare with."""
