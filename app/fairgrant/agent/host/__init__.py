"""What the machine has: CPUs, memory, GPUs, cgroups, accounts, the state folder. It knows no server."""
