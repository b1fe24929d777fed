"""Options, tables and the progress bar. It holds no command, and imports none."""
