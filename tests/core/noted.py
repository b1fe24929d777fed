"""A check on the rounds of every scenario: what the store would write differently is among the changes."""

import copy

from fairgrant.store import rows

# These are written only along with some other change, since losing their latest values does no harm.
LAZY = {"seen_at", "paces", "past_usage"}
# Larger and longer scenarios would take too long.
MOST_THINGS, MOST_ROUNDS = 60, 150


class NotedChanges:
    def __init__(self, cluster):
        self._cluster = cluster
        self._stored = {}
        self._rounds = 0

    def __call__(self, changes):
        self._rounds += 1
        if self._rounds > MOST_ROUNDS or self._count_things() > MOST_THINGS:
            self._stored = {}
            return
        live = dict.fromkeys(self._live())
        stored, self._stored = self._stored, {}
        for table, key in live | dict.fromkeys(stored):
            row, before = self._row(table, key), stored.get((table, key))
            if key in getattr(changes, table):
                row = copy.deepcopy(row)
            elif stored and (before or table != "stages"):  # a retried job brings back its stored stages
                assert row == before, f"a change to {table} was not noted: {before} became {row}"
                row = before
            if (table, key) in live:
                self._stored[table, key] = row

    def _count_things(self):
        cluster = self._cluster
        grants = sum(1 + len(node.grants) for node in cluster.nodes.by_name.values())
        return len(cluster.jobs) + len(cluster.queues) + grants

    def _live(self):
        yield from (("nodes", name) for name in self._cluster.nodes.by_name)
        yield from (("queues", path) for path in self._cluster.queues)
        for job in self._cluster.jobs.values():
            yield "jobs", job
            for stage in job.stages.values():
                yield "stages", stage
                yield from (("histories", (stage, task)) for task in stage.histories)
                for request in stage.requests.values():
                    yield "requests", request
                    yield from [("copies", request.copy)] if request.copy else ()
                for grant in stage.grants.values():
                    yield "grants", grant
                    yield from [("attempts", grant.attempt)] if grant.attempt else ()

    def _row(self, table, key):
        nodes, queues = self._cluster.nodes.by_name, self._cluster.queues
        match table:
            case "nodes":
                row = rows.node(nodes[key]) if key in nodes else {}
            case "queues":
                row = rows.queue(queues[key]) if key in queues else {}
            case "histories":
                row = rows.task(*key) if key[1] in key[0].histories else {}
            case _:
                row = getattr(rows, type(key).__name__.lower())(key)
        return {name: value for name, value in row.items() if name not in LAZY}
