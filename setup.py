"""pyproject.toml can list packages or find them, but not both, and three of ours lie outside `app/`."""

from setuptools import find_packages, setup

OUTSIDE = ["fairgrant.templates", "fairgrant.migrations", "fairgrant.migrations.versions"]

setup(packages=find_packages("app") + OUTSIDE)
