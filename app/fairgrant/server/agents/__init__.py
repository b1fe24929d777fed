"""The server's side of a sync: an agent's reports in, its orders out, and giving up on a silent one."""
