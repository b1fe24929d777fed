"""A round, which decides who gets which slot. Start at `rounds`. `why` asks the same checks."""
