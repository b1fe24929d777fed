"""SQL: load the live state, commit changes, query history."""
