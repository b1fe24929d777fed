"""Bugs to plant in the product, to show that the simulation can fail."""

from dataclasses import replace
from unittest import mock

from fairgrant.agent.sync.session import Session
from fairgrant.core.lifecycle import attempts, reports
from fairgrant.server.loop import Loop
from fairgrant.store.commit import Writer

BUGS = {}


def _instead(owner, name):
    """The decorated function gets the real one, and then its arguments."""

    def plant(bug):
        real = getattr(owner, name)
        BUGS[bug.__name__] = lambda: mock.patch.object(owner, name, lambda *arguments: bug(real, *arguments))

    return plant


@_instead(Session, "accept")
def repeated_orders_are_obeyed_again(accept, session, exchange, reply):
    return replace(accept(session, exchange, reply), orders=reply["orders"])


@_instead(Loop, "_load")
def a_failed_commit_is_not_followed_by_a_reload(load, loop):
    if not loop.epoch:
        return load(loop)
    loop._leadership.begin()
    return loop._writer


@_instead(Writer, "confirm")
def a_deposed_server_answers_what_needs_no_commit(confirm, writer):
    pass


@_instead(reports, "apply_all")
def a_returning_node_is_not_told_of_its_stale_turns(apply_all, *arguments):
    apply_all(*arguments)
    return []


@_instead(attempts, "is_spent")
def a_lost_task_is_rerun_whatever_its_stage_says(is_spent, stage, history):
    return is_spent(stage, history) and bool(history.failures)


@_instead(reports, "return_backlog")
def a_lost_nodes_backlog_is_forgotten(return_backlog, cluster, grant):
    if grant.node.presence == "present":
        return_backlog(cluster, grant)
