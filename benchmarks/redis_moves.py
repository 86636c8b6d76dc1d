"""From three shards to four: Rebalance beside the CLI's `--cluster rebalance`, on the same servers and keys.

Ours is timed from the moment that the new primary sees the cluster as up, which is when the CLI could start, until the
cluster is Ready. It is a median; the CLI, which is slow and steady, runs once unless it moves slots atomically.
"""

import binascii
import socket
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.figures import RUNS, Figure, main
from benchmarks.redis_rig import PORT, Rig, member, moment, operator
from towline import Pod, dig
from towline.lab import Lab
from towline.tasks.redis import transfer
from towline.tasks.redis.moves import Move
from towline.tasks.redis.slots import Slots
from towline.tasks.redis.wire import Login, NoAnswer, Wire

_VALUE = b"v" * 100


@dataclass(frozen=True)
class Case:
    name: str
    image: str
    program: str
    package: str
    keys: int
    speedup: float | None
    flags: tuple[str, ...] = ()


CASES = [
    Case("atomic, Redis 8.8", "redis:8.8", "redis-cli", "redis-8.8", 500_000, 20),
    Case("classic, Redis 7.4", "redis:7.4", "redis-cli", "redis-7.4", 500_000, 5),
    Case(
        "atomic, Valkey 9.1",
        "valkey/valkey:9.1",
        "valkey-cli",
        "valkey-9.1",
        500_000,
        1,
        ("--cluster-use-atomic-slot-migration",),
    ),
    Case("atomic, Redis 8.8", "redis:8.8", "redis-cli", "redis-8.8", 5_000_000, None),
]


def run(lab: Lab) -> Iterator[Figure]:
    with operator(lab) as (_, hub, namespace):
        for number, case in enumerate(CASES):
            rig = Rig(hub, namespace, f"moves{number}").create(image=case.image)
            rig.wait()
            _fill(rig, case.keys)
            runs = []
            for turn in range(RUNS if case.speedup else 1):
                if turn:
                    rig.edit(shards=3)
                    rig.wait()
                runs.append(_ours(rig))
                _check(rig, case.keys)
            rig.edit(suspend=True)
            rig.wait("Suspended")
            peer = statistics.median(_theirs(rig, case) for _ in range(RUNS if case.flags else 1))
            _check(rig, case.keys)
            rig.delete()

            joined, whole = (statistics.median(times) for times in zip(*runs, strict=True))
            title = f"3 to 4 shards, {case.keys:,} keys, {case.name}"
            target = {None: "", 1: "level"}.get(case.speedup, f"{case.speedup} times faster")
            met = joined * case.speedup <= peer if case.speedup else None
            yield Figure(
                f"{title}: joined to Ready", joined, "s", peer, " ".join((case.program, *case.flags)), target, met
            )
            yield Figure(f"{title}: spec edit to Ready", whole, "s")


def _fill(rig: Rig, keys: int) -> None:
    wires = rig.wires()
    owner = {slot: index for index, wire in enumerate(wires) for slot in member(wire).me.slots}
    sockets = [socket.create_connection((wire.host, PORT)) for wire in wires]
    for each in sockets:
        each.sendall(f"AUTH default {rig.password('default')}\r\nCLIENT REPLY OFF\r\n".encode())
    for start in range(0, keys, 50_000):
        batches: list[list[bytes]] = [[] for _ in wires]
        for key in (b"key:%d" % number for number in range(start, start + 50_000)):
            batches[owner[binascii.crc_hqx(key, 0) % 16384]].append(b"SET %s %s\r\n" % (key, _VALUE))
        for each, batch in zip(sockets, batches, strict=True):
            each.sendall(b"".join(batch))
    _check(rig, keys)
    for each in sockets:
        each.close()


def _check(rig: Rig, keys: int) -> None:
    wires = rig.wires()
    moment(lambda: sum(member(wire).server.keys for wire in wires) == keys, 60)


def _ours(rig: Rig) -> tuple[float, float]:
    pod, login = f"{rig.key}-shard-3-0", Login(rig.password("operator"))
    edited = time.monotonic()
    rig.edit(shards=4)
    moment(lambda: dig(rig.hub.get(Pod, pod), "status", "podIP"))
    wire = Wire(pod, dig(rig.hub.get(Pod, pod), "status", "podIP"), PORT, login, lambda: None)

    def is_up() -> bool:
        try:
            return b"cluster_state:ok" in wire.ask("CLUSTER", "INFO")
        except NoAnswer:
            return False

    joined = moment(is_up)
    ready = moment(lambda: rig.says("Healthy"))
    return ready - joined, ready - edited


def _theirs(rig: Rig, case: Case) -> float:
    wires = rig.wires()
    _empty_last_shard(wires)
    for wire in wires:
        # Valkey's atomic move logs in to the target as the source's replication user.
        wire.configure({"masteruser": "towline-operator", "masterauth": wire.login.password})
    began = time.monotonic()
    address = f"{wires[0].host}:{PORT}"
    rig.cli(case.program, case.package, "rebalance", address, "--cluster-use-empty-masters", *case.flags)
    took = time.monotonic() - began
    assert len(member(wires[3]).me.slots) >= 4090
    return took


def _empty_last_shard(wires: list[Wire]) -> None:
    def agreed() -> bool:
        servers = [member(wire).server for wire in wires]
        maps = {tuple(sorted((id, peer.slots.bits) for id, peer in server.view.items())) for server in servers}
        return len(maps) == 1 and not any(server.jobs for server in servers)

    for index, wire in enumerate(wires[:3]):
        moment(agreed)
        source = member(wires[3])
        slots: Slots = source.me.slots.lowest(len(source.me.slots) // (3 - index))
        move = Move(source, member(wire), slots)
        (transfer.start_atomic if transfer.is_atomic(move) else transfer.move_classic)(move, slots, wires[3], wire)
    moment(lambda: agreed() and not member(wires[3]).server.keys)


if __name__ == "__main__":
    main(run)
