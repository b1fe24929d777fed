"""An allocation file as a configuration: defaults, inheritance, and where the two schedulers differ."""

from fairgrant.api.queues import Configuration, PlacementRule
from fairgrant.queuefiles._document import Warnings, parse
from fairgrant.queuefiles._elements import Declared, Settings, dialect_of
from fairgrant.queuefiles._files import (
    FilePath,
    build_configuration,
    lineage,
    parent_of,
    plain,
    read_bytes,
    within,
)
from fairgrant.queuefiles._merge import Imported
from fairgrant.queuefiles._placement import read_placement
from fairgrant.queuefiles._preemption import combine_timeouts


def read_allocations(path: FilePath) -> Imported:
    """Read a YARN, MR1 or Spark allocation file. Raises QueueFileError."""
    with within(path):
        top = parse(read_bytes(path))
        file = Declared(dialect_of(top), Warnings())
        file.read(top)
        implied: dict[str, Settings] = {"root": {}} if "root" not in file.queues else {}
        if "root.default" not in file.queues and _defaults_touch_leaves(file):
            implied["root.default"] = {}
        file.queues = {"root": {}} | file.queues | implied
        parents = {"root"} | {parent_of(queue) for queue in file.queues}
        leaves = {queue for queue in file.queues.keys() - parents if not file.queues[queue].get("parent")}
        _fill_policies(file, leaves)
        _fill_limits(file, leaves)
        combine_timeouts(file, leaves)
        _warn_about_access(file)
        users = {name: user["max_running_jobs"] for name, user in file.users.items() if user}
        if "user_jobs" in file.defaults:
            users["*"] = file.defaults["user_jobs"]
        rest = {"placement": _placement(file), "max_running_jobs_by_user": users}
        configuration = build_configuration(file.queues, rest)
        _warn_about_task_sizes(configuration, file.warnings)
        return Imported(plain(configuration), file.warnings.lines(), frozenset(implied))


def _defaults_touch_leaves(file: Declared) -> bool:
    """root.default always exists here; left out, it would be a way round the file's limits."""
    limited = file.defaults.keys() & {"max", "max_running_jobs", "pool_jobs"}
    return bool(limited) or file.defaults.get("policy", "drf") != "drf"


def _fill_policies(file: Declared, leaves: set[str]) -> None:
    """A queue without a policy takes the file's default, or else its own scheduler's; never its parent's."""
    default = file.defaults.get("policy", "fifo" if file.dialect == "Spark" else "fair")
    for path, settings in file.queues.items():
        if settings.get("policy") == "fifo" and path not in leaves:
            raise ValueError(f"queue {path}: fifo is for leaves only; give this parent fair or drf")
        if "policy" not in settings:
            settings["policy"] = "fair" if default == "fifo" and path not in leaves else default
            if "policy" not in file.defaults:
                file.warnings.add(
                    path, f"no policy is named, so it is {settings['policy']} as in {file.dialect}, not drf"
                )
            elif settings["policy"] != default:
                file.warnings.add(path, "the default policy, fifo, is for leaves only; a parent gets fair")
        if settings["policy"] == "fair" and file.dialect != "YARN":
            settings["fair_resource"] = "cpu"
            file.warnings.add(path, f"fair shares cpu, not memory, since {file.dialect} counts task slots")
        if settings["policy"] == "drf" and file.queues.get(parent_of(path), {}).get("policy") == "fair":
            file.warnings.add(path, "drf below a fair parent takes effect here; YARN does not allow it")


def _fill_limits(file: Declared, leaves: set[str]) -> None:
    for path, settings in file.queues.items():
        if "pool_jobs" in file.defaults and path in leaves:
            settings.setdefault("max_running_jobs", file.defaults["pool_jobs"])
        for key, tag in (("max", "queueMaxResourcesDefault"), ("max_running_jobs", "queueMaxAppsDefault")):
            if key in file.defaults and key not in settings:
                settings[key] = file.defaults[key]
                if path == "root":
                    file.warnings.add(path, f"<{tag}> limits root too, and so the whole cluster, as in YARN")
                if key == "max":
                    with within(f"<{tag}>"):
                        build_configuration(
                            {path: {"min": settings.get("min", {}), "max": settings[key]}}, {}
                        )


def _warn_about_access(file: Declared) -> None:
    """YARN's root admits everyone as submitter and as admin until told otherwise. Ours has no admins."""
    root = file.queues["root"]
    for path, settings in file.queues.items():
        if settings.get("admins") == ["*"]:
            file.warnings.add(
                path, "<aclAdministerApps> is *, so every user may submit, and cancel or change anyone's job"
            )
        if settings.get("submitters", ["*"]) == ["*"]:
            continue
        above = [file.queues[queue] for queue in lineage(path)]
        if any(["*"] in (queue.get("submitters"), queue.get("admins")) for queue in above):
            file.warnings.add(
                path, "<aclSubmitApps> keeps nobody out, since a * here or above admits everyone"
            )
        elif "submitters" not in root or "admins" not in root:
            file.warnings.add(
                path, "<aclSubmitApps> is enforced here; YARN admits everyone until root sets both its ACLs"
            )
    if "admins" not in root and any("admins" in settings for settings in file.queues.values()):
        file.warnings.add("root", "has no <aclAdministerApps>, which means everyone in YARN and nobody here")


def _warn_about_task_sizes(configuration: Configuration, warnings: Warnings) -> None:
    for path, settings in configuration.queues.items():
        for above in lineage(path)[:-1] if settings.max_task else ():
            caps = configuration.queues[above].max_task
            if any(settings.max_task.get(name, cap + 1) > cap for name, cap in caps.items()):
                warnings.add(
                    path, f"<maxContainerAllocation> cannot lift the limit of {above}, as in YARN it does"
                )


def _placement(file: Declared) -> list[PlacementRule]:
    rules = [] if file.placement is None else read_placement(file.placement, file.queues, file.warnings)
    if not rules:
        file.warnings.add(
            "",
            f"the file has no placement rules, so none are set; {file.dialect} would create a queue "
            "that a job names and the file lacks, whereas Fairgrant by default refuses the job",
        )
    creates = any(rule.create and (rule.rule != "default" or rule.queue) for rule in rules)
    if creates and _defaults_touch_leaves(file):
        file.warnings.add(
            "", "queues that placement rules create do not take the file's default policy and limits"
        )
    return rules
