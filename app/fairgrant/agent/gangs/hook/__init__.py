"""A folder that goes on the PYTHONPATH of a gang's members."""
