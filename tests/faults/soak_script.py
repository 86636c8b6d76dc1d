"""What happens during a soak, and when: a pure function of the seed, so that a run can be replayed."""

import random
from typing import NamedTuple

MEMBERS = ("member1", "member2")
_MOST_OBJECTS = 6

_FAULTS = {
    "kill_worker": 5,
    "freeze_worker": 2,
    "freeze_watcher": 1,
    "kill_watcher": 2,
    "flush_broker": 2,
    "restart_broker": 1,
    "restart_api": 0.7,
    "kill_primary": 2,
    "kill_replica": 1,
    "delete_pod": 2,
}
_UNTIL = {"kill_watcher": 1 / 3, "flush_broker": 2 / 3, "restart_broker": 2 / 3}
"""These would hide a leak of memory or of queue state, so they end after this share of the run."""


class Move(NamedTuple):
    at: float
    action: str
    arguments: tuple


def script(seed, seconds):
    lanes = ((_faults, 20), (_redis, 70), (_fleet, 10), (_plans, 90), (_workspaces, 15))
    moves = []
    for lane, gap in lanes:
        dice = random.Random(f"{seed} {lane.__name__}")
        times, at = [], 0
        while (at := at + dice.uniform(0.3, 1.7) * gap) < seconds:
            times.append(at)
        actions = lane(dice, [at / seconds for at in times])
        moves += [Move(round(at, 1), action, tuple(rest)) for at, (action, *rest) in zip(times, actions, strict=True)]
    return sorted(moves, key=lambda move: move.at)


def _faults(dice, shares):
    for share in shares:
        allowed = {name: weight for name, weight in _FAULTS.items() if share < _UNTIL.get(name, 1)}
        (name,) = dice.choices(list(allowed), list(allowed.values()))
        if name.startswith("freeze"):
            yield name, dice.choice([3, 8, 18])
        elif name in ("kill_primary", "kill_replica", "delete_pod"):
            yield name, dice.randrange(1000)
        else:
            yield (name,)


def _redis(dice, shares):
    shards = 3
    for number in range(len(shares)):
        action = dice.choice(["resize", "resize", "roll", "change_password"])
        if action == "resize":
            yield action, (shards := 7 - shards)
        else:
            yield action, number


def _coming_and_going(dice, shares, stem):
    """Each name is used once, so that whatever is kept for a deleted object piles up."""
    alive = []
    for number in range(len(shares)):
        if len(alive) > dice.uniform(1, _MOST_OBJECTS):
            yield alive.pop(dice.randrange(len(alive))), False
        elif alive and dice.random() < 0.5:
            yield dice.choice(alive), True
        else:
            alive.append(f"{stem}{number}")
            yield alive[-1], True


def _fleet(dice, shares):
    for name, stays in _coming_and_going(dice, shares, "soak-app"):
        members = dice.choice([MEMBERS, MEMBERS[:1], MEMBERS[1:]])
        yield ("deploy", name, members, dice.randint(1, 2)) if stays else ("undeploy", name)


def _plans(dice, shares):
    return [("upgrade", f"v{number + 2}") for number in range(len(shares))]


def _workspaces(dice, shares):
    for name, stays in _coming_and_going(dice, shares, "soak-team"):
        yield ("open_workspace", name, dice.choice(["view", "edit"])) if stays else ("close_workspace", name)
