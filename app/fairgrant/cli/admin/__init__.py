"""Commands for settings, the audit, backups and checks. It may import `shared`."""
