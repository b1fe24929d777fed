"""What a Snakemake job asks of Fairgrant."""

from typing import Any

from fairgrant.api.limits import MIB

_MOST_PRIORITY = 10**9
_NAME_CHARACTERS = 200


def fields_of(job: Any, queue: str | None) -> dict[str, Any]:
    """Raises ValueError with the remedy."""
    given = dict(job.resources.items())
    require = _pairs(given, "fairgrant_require")
    if model := given.get("gpu_model"):
        require["gpu.model"] = str(model)
    # Snakemake's "MB" is a MiB to Slurm, for which most rules were sized.
    memory = _number(given, "mem_mb", "mem_mib")
    resources: dict[str, Any] = {
        "cpu": max(job.threads, 1),
        "memory": int(memory * MIB),
        "gpu": _number(given, "gpu", "gpus", "nvidia_gpu"),
        **_pairs(given, "fairgrant_resources"),
    }
    wildcards = [] if job.is_group() else [f"{key}={value}" for key, value in job.wildcards_dict.items()]
    return {
        "name": " ".join([job.name, *wildcards])[:_NAME_CHARACTERS],
        "queue": given.get("fairgrant_queue") or queue,
        "priority": int(max(min(job.priority, _MOST_PRIORITY), -_MOST_PRIORITY)),
        "resources": {name: amount for name, amount in resources.items() if amount},
        "require": require,
        "time_limit": _number(given, "runtime") * 60 or None,
    }


def _number(given: dict[str, Any], *names: str) -> float:
    """The first of these resources that is set, or 0."""
    for name in names:
        if given.get(name) not in (None, "<TBD>"):
            try:
                return float(given[name])
            except ValueError:
                raise ValueError(f"the resource {name} is {given[name]!r}; give a number") from None
    return 0


def _pairs(given: dict[str, Any], name: str) -> dict[str, str]:
    parts = [part.partition("=") for part in str(given.get(name) or "").split(",") if part.strip()]
    if not all(equals for _, equals, _ in parts):
        raise ValueError(f"the resource {name} is {given[name]!r}; write it like 'a=1,b=2'")
    return {key.strip(): value.strip() for key, _, value in parts}
