"""Which queue a job lands in, and who may use a queue."""

from collections.abc import Iterable
from difflib import get_close_matches

from fairgrant.core.lifecycle import configure
from fairgrant.core.model import Cluster, Depth, PlacementRule, Queue, QueueRules, Refusal, Shape, User

_USUAL_RULES = (PlacementRule("specified"), PlacementRule("default"))
MOST_QUEUES = 20_000


def administers(user: User, queue: Queue) -> bool:
    return user.admin or any(_listed(user, each.rules.admins) for each in queue.queues)


def may_submit(user: User, queue: Queue) -> bool:
    lists = [each.rules.submitters for each in queue.queues if each.rules.submitters is not None]
    return not lists or any(_listed(user, names) for names in lists) or administers(user, queue)


def _listed(user: User, names: Iterable[str]) -> bool:
    return any(name in ("*", user.name) or (name[0] == "@" and name[1:] in user.groups) for name in names)


def place(cluster: Cluster, user: User, named: str | None, shapes: Iterable[Shape], is_retry: bool) -> Queue:
    """`named` is the full path that the job asks for."""
    path = named if named and is_retry and named in cluster.queues else _choose(cluster, user, named)
    return _enter(cluster, user, path, shapes)


def _enter(cluster: Cluster, user: User, path: str, shapes: Iterable[Shape]) -> Queue:
    queue = nearest(cluster, path)
    if queue.path == path and not queue.is_leaf:
        below = ", ".join(each.path for each in queue.walk() if each.is_leaf)[:300]
        message = f"{path} is a parent, and jobs live in leaves; choose one below it"
        raise Refusal("invalid", "not_a_leaf", f"{message}: {below}" if below else message, "queue")
    if queue.path != path and not _may_grow(cluster, queue):
        message = f"{path} cannot be created below {queue.path}; name another queue"
        raise Refusal("invalid", "no_such_queue", message, "queue")
    if not may_submit(user, queue):
        message = f"{user.name} may not submit to {path}; choose another queue, or ask an admin for access"
        raise Refusal("forbidden", "queue_forbidden", message)
    for shape in shapes:
        check_size(queue, shape)
    for name in path.split(".")[len(queue.queues) :]:
        queue = configure.create(cluster, f"{queue.path}.{name}", QueueRules(), automatic=True)
    return queue


def check_size(queue: Queue, shape: Shape) -> None:
    for each in queue.queues:
        for name, amount in shape:
            if amount > (most := each.rules.max_task.get(name, amount)):
                unit, size = (" GiB", 2**30) if most >= 2**30 else (" MiB", 2**20)
                limit = f"{most / size:g}{unit}" if name == "memory" else f"{most / 1000:g}"
                message = (
                    f"{each.path} takes tasks of at most {limit} {name}; ask for less, or use another queue"
                )
                raise Refusal("invalid", "task_too_large", message, "resources")


def nearest(cluster: Cluster, path: str) -> Queue:
    """The queue at a path, or the lowest that exists above it."""
    while path not in cluster.queues:
        path = path.rpartition(".")[0]
    return cluster.queues[path]


def _may_grow(cluster: Cluster, queue: Queue) -> bool:
    depth = Depth.INTERMEDIATE if queue.parent else Depth.ROOT
    return not queue.is_leaf and depth in queue.rules.policy.depths and len(cluster.queues) < MOST_QUEUES


def _choose(cluster: Cluster, user: User, named: str | None) -> str:
    rules = cluster.rules.placement or _USUAL_RULES
    for rule in rules:
        if rule.rule == "specified" and named == configure.DEFAULT and rule is not rules[-1]:
            continue
        if rule.rule == "reject":
            break
        if path := _name(cluster, rule, user, named):
            return path
        if named and rules is _USUAL_RULES:
            break
    if named and named not in cluster.queues:
        near = get_close_matches(
            named, [path for path, queue in cluster.queues.items() if queue.is_leaf], 1, 0.8
        )
        remedy = f"did you mean {near[0]}?" if near else "`fairgrant queues` lists those that exist"
        raise Refusal("invalid", "no_such_queue", f"there is no queue {named}; {remedy}", "queue")
    remedy = f"name {'another' if named else 'one'}, or ask an admin"
    message = f"the placement rules give {user.name} no queue for this job; {remedy}"
    raise Refusal("forbidden", "placement_rejected", message)


def _name(cluster: Cluster, rule: PlacementRule, user: User, named: str | None) -> str | None:
    if rule.rule == "specified":
        paths = [named] if named else []
    elif rule.rule == "default":
        paths = [rule.queue or configure.DEFAULT]
    else:
        parent = _name(cluster, rule.under, user, named) if rule.under else "root"
        if parent is None or (parent in cluster.queues and cluster.queues[parent].is_leaf):
            return None
        names = {"user": (user.name,), "primary_group": user.groups[:1]}.get(rule.rule, user.groups)
        paths = [f"{parent}.{name.replace('.', '_dot_')}" for name in names]
    known = (path for path in paths if path in cluster.queues and not cluster.queues[path].automatic)
    return next(known, paths[0] if paths and rule.create else None)


def force_leaf(cluster: Cluster, path: str) -> Queue:
    """That queue, made if need be; or the leaf that the tree has above or below it."""
    queue = nearest(cluster, path)
    for name in [] if queue.is_leaf else path.split(".")[len(queue.queues) :] or ["default"]:
        below = f"{queue.path}.{name}"
        queue = cluster.queues.get(below) or configure.create(cluster, below, QueueRules(), automatic=True)
    return queue if queue.is_leaf else force_leaf(cluster, queue.path)
