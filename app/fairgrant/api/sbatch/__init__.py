"""Reading Slurm batch scripts. docs/guides/slurm-scripts.md lists the directives."""
