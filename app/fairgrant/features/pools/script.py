"""The Bash script that makes an allocation into an agent."""

import os
import shlex
import sys

from fairgrant.api.features.pools import LABEL, PoolSettings


def write(
    pool: str, settings: PoolSettings, node: str, own_url: str, token: str, ca_fingerprint: str | None = None
) -> str:
    program = [settings.program] if settings.program else [sys.executable, "-P", "-m", "fairgrant"]
    # Slurm may hand out more than was asked for, such as a whole node, and the agent can see how much.
    detected = ("cpu", "memory", "gpu") if settings.provider == "slurm" else ()
    told = {name: amount for name, amount in settings.resources.items() if name not in detected}
    command = [
        *program,
        "agent",
        f"--url={settings.server_url or own_url}",
        *([f"--ca-fingerprint={ca_fingerprint}"] if ca_fingerprint else []),
        f"--name={node}",
        "--token-file=-",
        f"--idle-timeout={max(settings.idle_timeout, 0.001):.3f}s",
        *(f"--resource={name}={amount}" for name, amount in told.items()),
        *(f"--label={key}={value}" for key, value in (settings.labels | {LABEL: pool}).items()),
        *["--trust-everyone"] * settings.trust_everyone,
    ]
    lifetime = f'"--lifetime=$(({settings.time_limit:.0f} - SECONDS))s"'
    lines = [
        "#!/bin/bash -l",  # a login shell, as that is where sites define `module`
        "set -e",  # sbatch reads no directive after a command, so nothing below can be one
        f'export PATH={shlex.quote(os.environ.get("PATH", os.defpath))}:"$PATH"',
        # Through eval, so that an open quote or here-document cannot take in the token.
        f"eval {shlex.quote(settings.setup)}",
        f"exec {shlex.join(command)} {lifetime} <<'TOKEN'",
        token,
        "TOKEN",
    ]
    return "\n".join(lines) + "\n"
