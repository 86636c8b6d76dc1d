"""The two ways to move slots between primaries. Both resume from what the servers say, never from a stored ID."""

from collections.abc import Iterator, Sequence

from towline import Failure
from towline.tasks.redis.accounts import DENIED, replication_password, sha256
from towline.tasks.redis.moves import Move, room, too_much
from towline.tasks.redis.server import key_counts, replication_user
from towline.tasks.redis.slots import NONE, Slots
from towline.tasks.redis.wire import OPERATOR, PATIENCE, Command, Wire, text

BATCH = 256
"""Slots that a classic move opens at once."""
_JOB_BYTES = 512 * 2**20
"""About how much one atomic job carries, so that progress shows and a new spec is heard."""
_CALL_BYTES = 2**20
"""About how much one MIGRATE carries. The source serves nobody meanwhile."""
_ROUND_BYTES = 8 * _CALL_BYTES
_MAX_KEYS = 1000
_SAMPLE = 8


def is_atomic(move: Move) -> bool:
    engine = move.source.server.atomic
    return engine is not None and engine == move.target.server.atomic and move.source.shard != move.target.shard


def next_slots(move: Move, source: Wire) -> Slots:
    """The slots to move now. Raises `Failure` if not even one of them fits the target."""
    server, space = move.source.server, room(move)
    count = max(1, _JOB_BYTES * len(server.me.slots) // max(1, server.dataset)) if is_atomic(move) else BATCH
    if server.dataset <= space or not server.keys:
        return move.slots.lowest(count)
    # The data may be anywhere among the source's slots, so an average will not do.
    fitting, total = [], 0
    for slot, size in _weigh(source, list(move.slots.lowest(min(count, 4 * BATCH)))).items():
        total += size
        if size and total > space:
            break
        fitting.append(slot)
    if not fitting:
        raise Failure(f"cannot move slot {move.slots.lowest(1)}: {too_much(move, total)}", reason="DataDoesNotFit")
    return Slots.of(fitting)


def _weigh(source: Wire, slots: list[int]) -> dict[int, int]:
    counts = source.ask_all([("CLUSTER", "COUNTKEYSINSLOT", slot) for slot in slots], PATIENCE)
    samples = source.ask_all([("CLUSTER", "GETKEYSINSLOT", slot, _SAMPLE) for slot in slots], PATIENCE)
    sizes = iter(source.ask_all([("MEMORY", "USAGE", key) for keys in samples for key in keys], PATIENCE))
    return {
        slot: sum(next(sizes) or 0 for _ in keys) * count // max(1, len(keys))
        for slot, count, keys in zip(slots, counts, samples, strict=True)
    }


def copy_functions(source: Wire, target: Wire) -> None:
    """Functions belong to a primary and not to a slot, so most kinds of move leave them behind."""
    if source.ask("FUNCTION", "LIST") and not target.ask("FUNCTION", "LIST"):
        target.do("FUNCTION", "RESTORE", source.ask("FUNCTION", "DUMP"), "REPLACE")


def start_atomic(move: Move, slots: Slots, source: Wire, target: Wire) -> None:
    if move.source.server.atomic == "redis":
        target.do("CLUSTER", "MIGRATION", "IMPORT", *slots.bounds())
        return
    # Valkey logs in to the target as the source's replication user, which there may write but not ask for a copy.
    password = f"#{sha256(replication_password(source.login.password))}"
    # The user `default` can read that password, and must gain no command by it.
    rules = ("+@all", "-@admin", *DENIED, "+cluster|syncslots", "~*", "&*")
    target.do("ACL", "SETUSER", replication_user(move.source.shard), "reset", "on", password, *rules)
    source.do("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", *slots.bounds(), "NODE", move.target.me.id)


def cancel_atomic(engine: str | None, wire: Wire) -> None:
    if engine == "redis":
        wire.do("CLUSTER", "MIGRATION", "CANCEL", "ALL")
    else:
        wire.do("CLUSTER", "CANCELSLOTMIGRATIONS", unless=["No migrations"])


def move_classic(move: Move, slots: Slots, source: Wire, target: Wire) -> None:
    """Takes slots from any state of a classic move, not begun included, to the target owning them."""
    if move.source is move.target:
        _set_slots(move, target, slots - move.target.me.slots, "NODE", move.target.me.id)
        _set_slots(move, target, slots & move.target.me.slots, "STABLE")
        return
    taken = slots & move.target.me.slots
    _set_slots(move, target, slots - taken, "IMPORTING", move.source.me.id)
    _set_slots(move, source, slots - taken, "MIGRATING", move.target.me.id)
    # The target would accept NODE at any time, and the source would then delete the keys that it still has.
    for database in _each_database(source):
        _drain(move, slots & move.source.me.slots, source, target, database)
    _set_slots(move, target, slots - taken, "NODE", move.target.me.id)
    _set_slots(move, source, slots, "NODE", move.target.me.id)


def reopen_held(move: Move, target: Wire) -> Slots:
    """The slots of which the target holds keys, left marked as importing. Unmarked, it may not admit to any."""
    _set_slots(move, target, move.slots, "IMPORTING", move.source.me.id)
    held = NONE
    for _ in _each_database(target):
        counts = target.ask_all([("CLUSTER", "COUNTKEYSINSLOT", slot) for slot in move.slots])
        held |= Slots.of(slot for slot, count in zip(move.slots, counts, strict=True) if count)
    _set_slots(move, target, move.slots - held, "STABLE")
    return held


def _each_database(wire: Wire) -> Iterator[int]:
    """Selects each in turn, and 0 last. Valkey can have several, and lists a slot's keys only in the selected one."""
    if others := [database for database in key_counts(text(wire.ask("INFO", "keyspace"))) if database]:
        for database in others:
            wire.ask("SELECT", database)
            yield database
        wire.ask("SELECT", 0)
    yield 0


def _set_slots(move: Move, wire: Wire, slots: Slots, *action: str) -> None:
    commands: list[Command] = [("CLUSTER", "SETSLOT", slot, *action) for slot in slots]
    # Valkey waits for its replicas after each one, and a long pipeline of them stalls.
    step = 1 if any(end.server.version.startswith("valkey") for end in (move.source, move.target)) else BATCH
    for start in range(0, len(commands), step):
        wire.do_all(commands[start : start + step])


def _drain(move: Move, slots: Slots, source: Wire, target: Wire, database: int) -> None:
    server = move.source.server
    key_size = max(1, server.dataset // max(1, server.keys))
    per_call = min(_MAX_KEYS, max(1, _CALL_BYTES // key_size))
    per_round = max(1, _ROUND_BYTES // key_size)
    head = ("MIGRATE", target.host, target.port, "", database, int(PATIENCE * 1000), "REPLACE")
    login = ("AUTH2", OPERATOR, target.login.password, "KEYS")
    left: Sequence[int] = list(slots)
    while left:
        listed = source.ask_all([("CLUSTER", "GETKEYSINSLOT", slot, per_call) for slot in left], PATIENCE)
        left = [slot for slot, keys in zip(left, listed, strict=True) if keys]
        calls: list[Command] = []
        carried = 0
        for keys in filter(None, listed):
            calls.append((*head, *login, *keys))
            carried += len(keys)
            if carried >= per_round:
                source.do_all(calls, 2 * PATIENCE)
                calls, carried = [], 0
        source.do_all(calls, 2 * PATIENCE)
