"""What a gang's member needs beyond an ordinary task: a tracker, and the variables that frameworks read."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from fairgrant.agent.runner import wire
from fairgrant.agent.supervisor.plans import THREAD_CAPS
from fairgrant.api import limits
from fairgrant.api.sync import Arrival, Tracker

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch, Peer, Roster

_HOOK_FOLDER = os.fsencode(Path(__file__).with_name("hook"))
_TORCHRUN = re.compile(r"(^|[\s/])torchrun(\s|$)|torch\.distributed\.(run|launch)\b")
_WORKERS = re.compile(r"--nproc[-_]per[-_]node[=\s]+([1-9][0-9]{0,5})\b")


class WaitingMember:
    """A member from its order until its release."""

    def __init__(self, launch: Launch, plan: wire.Plan, arrival: Arrival) -> None:
        self.rank = plan["tasks"][0][0]
        self._launch = launch
        self._execution, self._size = launch["execution"], launch["gang_size"]
        self._env = plan["environment"]["variables"]
        self._arrival = arrival
        self._command_line = " ".join(self._execution["command"])
        self._under_torchrun = bool(_TORCHRUN.search(self._command_line))

    def first_phase(self) -> wire.Member:
        kind = self._execution["tracker"]
        return {"arrival": self._arrival, "tracker": self._tracker(kind) if kind and not self.rank else None}

    def variables(self, roster: Roster, interface: str | None) -> dict[bytes, bytes]:
        """The job's own `env` overrides what frameworks read, but not what Fairgrant does."""
        members = roster["members"]
        local = [rank for rank, peer in enumerate(members) if peer["node"] == members[self.rank]["node"]]
        shared = self._shared_devices([members[rank] for rank in local])
        xgboost = self._xgboost(roster)
        theirs = {
            **self._torch(roster, local, sees_siblings=shared is not None),
            **self._tensorflow(members),
            **self._jax(roster, local.index(self.rank) if shared else None),
            **{name.upper(): str(value) for name, value in xgboost.items()},
        }
        if interface and b"GLOO_SOCKET_IFNAME" not in self._env:
            # Gloo would otherwise offer whatever the host's name resolves to, which is often loopback.
            theirs["GLOO_SOCKET_IFNAME"] = interface
        ours = {
            "FAIRGRANT_RANK": str(self.rank),
            "FAIRGRANT_SIZE": str(len(members)),
            "FAIRGRANT_LOCAL_RANK": str(local.index(self.rank)),
            "FAIRGRANT_LOCAL_SIZE": str(len(local)),
            "FAIRGRANT_PEERS": _passable(",".join(map(_endpoint, members))),
            "FAIRGRANT_DEVICES": ",".join(self._arrival["devices"]),
            "FAIRGRANT_XGBOOST": json.dumps(xgboost),
            "FAIRGRANT_XGBOOST_VERSION": roster["xgboost"] or "",
            **({"CUDA_VISIBLE_DEVICES": ",".join(shared)} if shared else {}),
        }
        added = {name: value for name, value in theirs.items() if name not in self._launch["env"]} | ours
        encoded = {name.encode(): os.fsencode(value) for name, value in added.items()}
        return encoded | self._extended(members)

    def _tracker(self, kind: Tracker) -> wire.TrackerPlan:
        address = self._arrival["address"]
        if self._arrival["alternatives"]:
            # The server may yet put an address in its place that other machines can reach.
            address = "::" if ":" in address else "0.0.0.0"
        # As text, because the job's interpreter need not have Fairgrant.
        source = Path(__file__).with_name("tracker.py").read_bytes()
        settings = json.dumps({"kind": kind, "size": self._size, "address": address})
        python = self._execution["tracker_python"]
        return {
            "kind": kind,
            "python": os.fsencode(python) if python else None,
            "source": source,
            "env": {b"FAIRGRANT_TRACKER": settings.encode()},
        }

    def _shared_devices(self, siblings: list[Peer]) -> list[str] | None:
        """The GPUs that LOCAL_RANK indexes, or None if this member must see only its own.

        NCCL loses its fast paths to hidden GPUs, but torchrun and XGBoost take the first that they see.
        """
        devices = [device for peer in siblings for device in peer["devices"]]
        one_each = len(set(devices)) == len(devices) == len(siblings)
        takes_first = self._execution["own_gpus"] or self._execution["tracker"] or self._under_torchrun
        return devices if not devices or (one_each and not takes_first) else None

    def _torch(self, roster: Roster, local: list[int], *, sees_siblings: bool) -> dict[str, str]:
        members = roster["members"]
        nodes = list(dict.fromkeys(peer["node"] for peer in members))
        node_rank = nodes.index(members[self.rank]["node"]) if sees_siblings else self.rank
        stated = _WORKERS.search(self._command_line)
        workers = int(stated[1]) if stated and self._under_torchrun else len(self._arrival["devices"]) or 1
        variables = {
            "MASTER_ADDR": members[0]["address"],
            "MASTER_PORT": roster["ports"]["torch"],
            "RANK": self.rank,
            "WORLD_SIZE": len(members),
            "LOCAL_RANK": local.index(self.rank) if sees_siblings else 0,
            "LOCAL_WORLD_SIZE": len(local) if sees_siblings else 1,
            "GROUP_RANK": node_rank,
            "NODE_RANK": node_rank,
            # torchrun ignores all of those, and takes each member for a node.
            "PET_MASTER_ADDR": members[0]["address"],
            "PET_MASTER_PORT": roster["ports"]["torch"],
            "PET_NNODES": len(members),
            "PET_NODE_RANK": self.rank,
            "PET_NPROC_PER_NODE": workers,
        }
        if self._under_torchrun:
            threads = max(1, int(self._launch["resources"].get("cpu", 1)) // workers)
            variables |= dict.fromkeys(THREAD_CAPS, threads)
        return {name: str(value) for name, value in variables.items()}

    def _tensorflow(self, members: list[Peer]) -> dict[str, str]:
        config = {
            "cluster": {"worker": [_endpoint(peer) for peer in members]},
            "task": {"type": "worker", "index": self.rank},
        }
        return {"TF_CONFIG": _passable(json.dumps(config, separators=(",", ":")))}

    def _jax(self, roster: Roster, device: int | None) -> dict[str, str]:
        coordinator = _join(roster["members"][0]["address"], roster["ports"]["jax"])
        own = {} if device is None else {"JAX_LOCAL_DEVICE_IDS": str(device)}
        return {"JAX_COORDINATOR_ADDRESS": coordinator, **own}

    def _xgboost(self, roster: Roster) -> dict[str, str | int]:
        if not self._execution["tracker"]:
            return {}
        address, port, size = roster["members"][0]["address"], roster["ports"]["tracker"], self._size
        if self._execution["tracker"] == "xgboost":
            # The tracker sorts ids as text.
            task = str(self.rank).zfill(len(str(size)))
            return {"dmlc_tracker_uri": address, "dmlc_tracker_port": port, "dmlc_task_id": task}
        # XGBoost allows one colon in this, and gRPC decodes it as a URI.
        host = quote(f"[{address}]") if ":" in address else address
        return {
            "dmlc_communicator": "federated",
            "federated_server_address": f"{host}:{port}",
            "federated_world_size": size,
            "federated_rank": self.rank,
        }

    def _extended(self, members: list[Peer]) -> dict[bytes, bytes]:
        """The lists that keep what they held, and gain more."""
        lists = {b"PYTHONPATH": b":".join(filter(None, [_HOOK_FOLDER, self._env.get(b"PYTHONPATH")]))}
        if any(name.lower() in (b"grpc_proxy", b"https_proxy", b"http_proxy") for name in self._env):
            # gRPC would go to its peers through the proxy, and hang.
            direct = self._env.get(b"no_grpc_proxy") or self._env.get(b"no_proxy")
            peers = dict.fromkeys(peer["address"].encode() for peer in members)
            lists[b"no_grpc_proxy"] = b",".join(filter(None, [direct, *peers]))
        return lists


def _endpoint(peer: Peer) -> str:
    return _join(peer["address"], peer["port"])


def _join(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _passable(value: str) -> str:
    """An absent variable would have each member train alone, where this one makes a reader fail."""
    fits = len(value) < limits.ARGUMENT_BYTES - 32
    return value if fits else "this gang is too large for a variable; gang.join() lists its members"
