"""Reading Slurm batch scripts. docs/slurm-scripts.md gives the meaning of each directive."""
