"""Changing the queue tree: all of a change, or none of it."""

from collections.abc import Mapping

from fairgrant.core.model import Cluster, ClusterRules, Depth, Queue, QueueRules, Refusal

DEFAULT = "root.default"

_PLACES = {Depth.ROOT: "the root", Depth.INTERMEDIATE: "parents below the root", Depth.LEAF: "leaves"}


def declared(cluster: Cluster) -> dict[str, QueueRules]:
    return {path: queue.rules for path, queue in cluster.queues.items() if not queue.automatic}


def find_queue(cluster: Cluster, path: str) -> Queue:
    if path not in cluster.queues:
        raise Refusal(
            "missing", "no_such_queue", f"there is no queue {path!r}; `fairgrant queues` lists them"
        )
    return cluster.queues[path]


def plan(cluster: Cluster, wanted: Mapping[str, QueueRules]) -> dict[str, QueueRules]:
    """Fill in the queues that must exist, and refuse a tree that cannot take the present one's place."""
    tree = dict(wanted)
    for path in (*wanted, DEFAULT):
        while path:
            tree.setdefault(path, QueueRules())
            path = path.rpartition(".")[0]
    parents = {path.rpartition(".")[0] for path in tree}
    for path, queue in cluster.queues.items():
        if not queue.jobs:
            continue
        # A created queue stays as long as the declared one above it does.
        home = next(each.path for each in queue.queues if each.path in tree or not each.automatic)
        if home not in tree or path in parents or (path in tree and tree[path].parent):
            verb = "split" if path in tree else "removed"
            jobs = f"{len(queue.jobs):,} live job{'s' * (len(queue.jobs) > 1)}"
            message = f"queue {path} has {jobs} and cannot be {verb}; wait until it is empty, or cancel them"
            raise Refusal("conflict", "queue_busy", message)
        parents.update(each.path for each in queue.queues[1:])
    for path, rules in tree.items():
        is_parent = path in parents or rules.parent
        depth = Depth.ROOT if path == "root" else Depth.INTERMEDIATE if is_parent else Depth.LEAF
        if depth not in rules.policy.depths:
            allowed = " and ".join(text for each, text in _PLACES.items() if each in rules.policy.depths)
            role = "the root" if path == "root" else "a parent" if is_parent else "a leaf"
            message = f"the policy {rules.policy.name} is for {allowed} only, and {path} would be {role}"
            raise Refusal("invalid", "misplaced_policy", f"{message}; choose another policy", "policy")
    return dict(sorted(tree.items()))


def apply(cluster: Cluster, wanted: Mapping[str, QueueRules], rules: ClusterRules | None = None) -> None:
    """Make these the declared queues. Lowering a limit stops nothing that runs."""
    tree = plan(cluster, wanted)
    for path, queue_rules in tree.items():
        queue = cluster.queues.get(path)
        if queue is None:
            create(cluster, path, queue_rules)
        elif queue.rules is not queue_rules:
            if queue.automatic or queue.rules.written != queue_rules.written:
                _note(cluster, path)
            queue.rules, queue.automatic = queue_rules, False
    for path, queue in sorted(cluster.queues.items(), reverse=True):
        kept = queue.automatic and (queue.jobs or queue.children)
        if path not in tree and not kept:
            _remove(cluster, queue)
    if rules is not None:
        cluster.changes.rules |= rules.written != cluster.rules.written
        cluster.rules = rules
    cluster.agenda.reshaped = True


def trial(cluster: Cluster, wanted: Mapping[str, QueueRules]) -> Queue:
    """The root of the tree that these queues would make. It is a separate one, with no work."""
    other = Cluster(cluster.now)
    other.nodes = cluster.nodes
    apply(other, wanted)
    for path, queue in sorted(cluster.queues.items()):
        if queue.automatic and path not in other.queues and path.rpartition(".")[0] in other.queues:
            create(other, path, queue.rules, automatic=True)
    for queue in other.root.walk():
        queue.settle(cluster.nodes.capacity)
    return other.root


def create(cluster: Cluster, path: str, rules: QueueRules, automatic: bool = False) -> Queue:
    above, _, name = path.rpartition(".")
    parent = cluster.queues[above]
    # A leaf that becomes a parent has no users of its own any more.
    for user in parent.users.values():
        parent.drop(user)
    parent.users.clear()
    # An only child has not been given a real key.
    if len(parent.children) == 1:
        parent.competitors()[0].touch()
    queue = parent.children[name] = cluster.queues[path] = Queue(name, parent, rules, automatic)
    queue.settle(cluster.nodes.capacity)
    # A queue that is made afresh for each job must not go first each time.
    queue.served = cluster.root.served if automatic else 0
    _note(cluster, path)
    return queue


def remove_if_spent(cluster: Cluster, queue: Queue) -> None:
    while queue.automatic and not queue.jobs and not queue.children and queue.parent:
        _remove(cluster, queue)
        queue = queue.parent


def _remove(cluster: Cluster, queue: Queue) -> None:
    assert queue.parent is not None
    queue.parent.drop(queue)
    del queue.parent.children[queue.name], cluster.queues[queue.path]
    queue.above = None
    _note(cluster, queue.path)


def _note(cluster: Cluster, path: str) -> None:
    cluster.changes.queues[path] = cluster.changes.configured[path] = None


def settle_queues(cluster: Cluster) -> None:
    """Work out percentages and inherited settings anew, after a change to them or to the cluster."""
    if cluster.agenda.reshaped:
        cluster.agenda.reshaped = False
        for queue in cluster.root.walk():
            queue.settle(cluster.nodes.capacity)
        if cluster.agenda.fade_at is not None or any(queue.half_life for queue in cluster.queues.values()):
            cluster.agenda.fade_at = None
            fade(cluster)


def fade(cluster: Cluster) -> None:
    """Let past usage fade, which changes the order even while nothing else does."""
    if cluster.agenda.fade_at is not None and cluster.agenda.fade_at > cluster.now:
        return
    cluster.agenda.fade_at = None
    for queue in cluster.queues.values():
        if queue.pasts:
            cluster.changes.queues[queue.path] = None
        if not queue.half_life:
            queue.pasts.clear()
            continue
        competitors = {competitor.name: competitor for competitor in queue.competitors()}
        for name, past in list(queue.pasts.items()):
            usage = competitors[name].usage if name in competitors else {}
            past.advance(cluster.now, usage, queue.half_life)
            if not past.average and not usage:
                del queue.pasts[name]
        for competitor in competitors.values():
            if competitor.usage:
                competitor.remember(cluster.now)
            competitor.touch()
        due = cluster.now + min(max(queue.half_life / 30, 1.0), 60.0)
        cluster.agenda.fade_at = min(due, cluster.agenda.fade_at or due)
    if cluster.agenda.fade_at is not None:
        cluster.at(cluster.agenda.fade_at, fade)
