"""The backend for joblib. docs/guides/executor.md is the guide."""
