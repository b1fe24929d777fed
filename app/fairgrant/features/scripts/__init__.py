"""Slurm scripts: what their directives mean on this cluster, settled as they are submitted."""
