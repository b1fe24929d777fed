"""Gangs across two network namespaces, which share no loopback, over IPv4 alone and over IPv6 alone."""

import pytest

from tests.features.gangs.examples import (
    assert_one_model_was_learnt_together,
    assert_weights_were_learnt_together,
    example,
)
from tests.features.gangs.networks import ip, other_machine, private_network
from tests.features.gangs.programs import first_failure, results, submit
from tests.harness import Cluster

pytestmark = pytest.mark.timeout(400)

FAMILIES = {"ipv4": ("0.0.0.0", "10.9.0.1", "10.9.0.2"), "ipv6": ("::", "fd09::1", "fd09::2")}


@pytest.fixture(scope="module", params=FAMILIES)
def _machines(request, tmp_path_factory):
    anywhere, near, far = FAMILIES[request.param]
    with private_network() as is_private:
        if not is_private:
            pytest.skip("network namespaces need root, and iproute2")
        with other_machine(near, far) as wrapper, Cluster(tmp_path_factory.mktemp("machines")) as cluster:
            cluster.start("--host", anywhere)
            url = f"https://{f'[{near}]' if ':' in near else near}:{cluster.port}"
            # `a` reaches the server through loopback, as under `fairgrant up`.
            cluster.add_agent("a")
            cluster.add_agent("b", url=url, wrapper=wrapper)
            yield cluster


@pytest.fixture
def machines(_machines):
    yield _machines
    _machines.cancel_all()


def test_members_reach_each_other_at_the_addresses_that_they_are_given(machines):
    source = """
        import socket
        with gang.join() as group, group.step() as step:
            me, other = group.members[rank], group.members[1 - rank]
            family = socket.AF_INET6 if ":" in me.address else socket.AF_INET
            listener = socket.create_server((me.address, me.port), family=family)
            step.barrier()
            socket.create_connection((other.address, other.port)).sendall(me.node.encode())
            say([me.address, os.environ["GLOO_SOCKET_IFNAME"], listener.accept()[0].recv(1).decode()])
    """
    _, near, far = FAMILIES["ipv6" if "[" in machines.url else "ipv4"]
    assert results(machines, submit(machines, source, 2, per_node=1)) == [
        [near, "near", "b"],
        [far, "far", "a"],
    ]


def test_pytorch(machines, frameworks):
    _, found = example(machines, [frameworks], "torch_ddp.py", 2, per_node=1)
    assert_weights_were_learnt_together(found, 2)


def test_xgboost(machines, frameworks):
    _, found = example(machines, [frameworks], "xgboost_trees.py", 2, per_node=1, tracker="xgboost")
    assert_one_model_was_learnt_together(found)


def test_federated_xgboost(machines, large_frameworks):
    _, found = example(machines, [large_frameworks("federated")], "xgboost_trees.py", 3, tracker="federated")
    assert_one_model_was_learnt_together(found)


def test_tensorflow(machines, large_frameworks):
    _, found = example(machines, [large_frameworks("tensorflow")], "tensorflow_workers.py", 2, per_node=1)
    assert_weights_were_learnt_together(found, 2)


def test_an_agent_may_state_its_address_and_one_that_others_cannot_reach_is_named(machines):
    ip(
        "link add second type veth peer name third",
        "address add 10.8.0.1/24 dev second",
        "link set second up",
    )
    stated = [
        machines.add_agent(name, "--address", address, "--label", f"stated={name}")
        for name, address in (("c", "second"), ("d", "127.0.0.1"))
    ]
    try:
        command = ["sh", "-c", 'echo \\"$MASTER_ADDR $GLOO_SOCKET_IFNAME\\"']
        assert results(machines, machines.submit(command, gang=True, require={"stated": "c"})) == [
            "10.8.0.1 second"
        ]

        job = machines.submit(["true"], gang=True, count=2, per_node=1, exclude=["a", "c"])
        _, reason, message = first_failure(machines, job)
        assert reason == "unreachable"
        assert "node d offers only 127.0.0.1" in message
    finally:
        for agent in stated:
            agent.stop()


@pytest.mark.parametrize("address", ["0.0.0.0", "10.7.0.1", "no such"])
def test_an_address_that_is_not_the_machines_is_refused(make_cluster, address):
    with private_network():
        done = make_cluster().cli("agent", "--url", "http://127.0.0.1:1", "--address", address, check=False)
    assert done.returncode == 1
    assert f"--address: {address!r}" in done.stderr
