"""What one server says about itself and its peers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from towline.tasks.redis.slots import NONE, Slots
from towline.tasks.redis.wire import Command, NoAnswer, Wire, fields, text

STAMP = "towline-revision"
"""A disabled user that records which accounts a server has: their digest as its password, their names as its keys."""

Engine = Literal["redis", "valkey"]

_ENDED = {"completed", "canceled", "success", "failed", "cancelled"}
_JOB_LISTS: dict[Engine, Command] = {
    "redis": ("CLUSTER", "MIGRATION", "STATUS", "ALL"),
    "valkey": ("CLUSTER", "GETSLOTMIGRATIONS"),
}


def replication_user(shard: int) -> str:
    """Each shard has its own, so a replica with a stale address cannot copy another shard's data over its own."""
    return f"towline-shard-{shard}"


@dataclass(frozen=True)
class Peer:
    """A line of `CLUSTER NODES`."""

    id: str
    ip: str = ""
    port: int = 0
    bus_port: int = 0
    flags: frozenset[str] = frozenset()
    follows: str | None = None
    epoch: int = 0
    connected: bool = True
    slots: Slots = NONE
    importing: Mapping[int, str] = field(default_factory=dict)
    migrating: Mapping[int, str] = field(default_factory=dict)

    @property
    def address(self) -> tuple[str, int, int]:
        return self.ip, self.port, self.bus_port

    @property
    def is_primary(self) -> bool:
        return "master" in self.flags

    @property
    def failing(self) -> bool:
        return not self.flags.isdisjoint(("fail", "fail?"))

    @classmethod
    def parse(cls, id: str, address: str, flags: str, follows: str, rest: str) -> Self:
        """From the words of a line, without its two timestamps."""
        epoch, link, *words = rest.split()
        endpoint, _, bus_port = address.partition(",")[0].partition("@")
        ip, _, port = endpoint.rpartition(":")
        marks = [word[1:-1] for word in words if word[0] == "["]
        return cls(
            id,
            ip,
            int(port),
            int(bus_port),
            frozenset(flags.split(",")),
            None if follows == "-" else follows,
            int(epoch),
            link == "connected",
            Slots.parse(",".join(word for word in words if word[0] != "[")),
            importing=_marks(marks, "-<-"),
            migrating=_marks(marks, "->-"),
        )

    @cached_property
    def standing(self) -> tuple[object, ...] | None:
        """All that the nodes should agree on about this one. `None` if it is out of touch."""
        in_touch = self.connected and not self.failing and "noaddr" not in self.flags
        return (*self.address, self.is_primary, self.follows, self.slots.bits) if in_touch else None


@dataclass(frozen=True)
class Server:
    me: Peer
    view: Mapping[str, Peer]
    """Every node that it knows, itself included, by ID."""
    ok: bool = True
    version: str = ""
    keys: int = 0
    used_memory: int = 0
    dataset: int = 0
    max_memory: int = 0
    offset: int = 0
    link_up: bool = False
    link_down_seconds: int | None = None
    """Of a replica whose link is down; `None` if it has not finished a sync since it started."""
    persisting: bool = False
    """It is rewriting its log or saving a snapshot."""
    feeds_replicas: bool = True
    """False for a server that started empty: no replica can log in and copy that until the operator allows it."""
    config: Mapping[str, str] = field(default_factory=dict)
    accounts_digest: str = ""
    accounts: frozenset[str] = frozenset()
    atomic: Engine | None = None
    """Which kind of atomic slot migration it has."""
    jobs: Slots = NONE
    """The slots of its atomic migrations under way."""
    job_error: str = ""
    """Why its latest atomic migration failed or is being retried."""

    @property
    def blank(self) -> bool:
        return len(self.view) == 1 and not self.me.slots and not self.keys


def read_server(wire: Wire, shard: int, settings: Iterable[str], peer: Callable[..., Peer] = Peer.parse) -> Server:
    """Raises `NoAnswer` or `Refused`."""
    info_text, state, nodes, config_pairs, feeder, stamp_fields, commands = wire.ask_all(
        [
            ("INFO", "server", "memory", "persistence", "replication", "keyspace"),
            ("CLUSTER", "INFO"),
            ("CLUSTER", "NODES"),
            ("CONFIG", "GET", "pidfile", *settings),
            ("ACL", "GETUSER", replication_user(shard)),
            ("ACL", "GETUSER", STAMP),
            ("COMMAND", "INFO", "cluster|migration", "cluster|migrateslots"),
        ]
    )
    info = dict(line.split(":", 1) for line in text(info_text).splitlines() if ":" in line)
    config = {name: text(value) for name, value in fields(config_pairs).items()}
    if not config["pidfile"].endswith(f"/{wire.pod}.pid"):
        raise NoAnswer(f"{wire.pod} does not answer: another pod has its address")
    if info["loading"] == "1":
        raise NoAnswer(f"{wire.pod} is loading its data")
    view = parse_nodes(text(nodes), peer)
    stamp = fields(stamp_fields)
    atomic: Engine | None = "redis" if commands[0] else "valkey" if commands[1] else None
    jobs, job_error = _jobs(wire.ask(*_JOB_LISTS[atomic])) if atomic else (NONE, "")
    product = info.get("server_name", "redis")
    down = int(info.get("master_link_down_since_seconds", -1))
    return Server(
        me=next(peer for peer in view.values() if "myself" in peer.flags),
        view=view,
        ok=b"cluster_state:ok" in state,
        version=f"{product} {info.get(f'{product}_version', info['redis_version'])}",
        keys=sum(key_counts(text(info_text)).values()),
        used_memory=int(info["used_memory"]) - int(info["mem_not_counted_for_evict"]),
        dataset=max(0, int(info["used_memory"]) - int(info["used_memory_startup"]) - _buffers(info)),
        max_memory=int(info["maxmemory"]),
        offset=int(info.get("slave_repl_offset", info["master_repl_offset"])),
        link_up=info.get("master_link_status") == "up",
        link_down_seconds=down if down >= 0 else None,
        persisting="1"
        in (info[n] for n in ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")),
        feeds_replicas=b"on" in fields(feeder).get("flags", ()),
        config=config,
        accounts_digest="".join(map(text, stamp.get("passwords", ()))),
        accounts=frozenset(pattern[1:] for pattern in text(stamp.get("keys", "")).split()),
        atomic=atomic,
        jobs=jobs,
        job_error=job_error,
    )


def key_counts(info: str) -> dict[int, int]:
    """By database, from a reply to `INFO keyspace`."""
    return {int(database): int(keys) for database, keys in re.findall(r"\ndb([0-9]+):keys=([0-9]+)", info)}


def _buffers(info: Mapping[str, str]) -> int:
    names = ("mem_total_replication_buffers", "mem_clients_normal", "mem_cluster_links", "mem_aof_buffer")
    return sum(int(info.get(name, 0)) for name in names)


def _jobs(reply: list[Any]) -> tuple[Slots, str]:
    jobs = [{name: text(value) for name, value in fields(job).items()} for job in reply]
    running = [job.get("slots") or job["slot_ranges"] for job in jobs if job["state"] not in _ENDED]
    error = ""
    if jobs and jobs[0]["state"] not in ("completed", "success"):
        error = jobs[0].get("last_error") or jobs[0].get("message", "")
    return Slots.parse(",".join(running).replace(" ", ",")), error


def parse_nodes(listing: str, peer: Callable[..., Peer] = Peer.parse) -> dict[str, Peer]:
    lines = (line.split(" ", 6) for line in listing.splitlines())
    return {
        id: peer(id, address, flags, follows, rest)
        for id, address, flags, follows, _, _, rest in lines
        if "handshake" not in flags
    }


def _marks(marks: list[str], arrow: str) -> dict[int, str]:
    return {int(slot): peer for slot, found, peer in (mark.partition(arrow) for mark in marks) if found}
