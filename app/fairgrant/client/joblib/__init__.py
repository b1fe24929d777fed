"""The backend for joblib. docs/joblib.md is the guide."""
