"""Read-only views of the queue, for `towline status` and `towline explain`."""

from collections import Counter
from typing import Any

import orjson

from towline.workers.broker import Broker
from towline.workers.controller import Task
from towline.workers.dependants import objects_among
from towline.workers.objects import Json


def workers(broker: Broker) -> list[Json]:
    now = clock_ms(broker)
    states = ({"name": name.decode()} | orjson.loads(raw) for name, raw in broker.redis.hgetall("tl:workers").items())
    return sorted((state for state in states if state.pop("until") > now), key=lambda state: state["name"])


def clock_ms(broker: Broker) -> int:
    seconds, microseconds = broker.redis.time()
    return int(seconds * 1000 + microseconds // 1000)


def watcher(broker: Broker) -> Json:
    """The leader, if there is one, and the state of each of its watches."""
    session = broker.redis.get("tl:session")
    watches = [
        {"watch": store.decode(), "state": stream["state"], "error": stream["error"]}
        | {"objects": broker.redis.hlen(b"tl:objects:" + store)}
        for source in (set(broker.redis.hvals("tl:stores")) if session else ())
        for store, raw in broker.redis.hgetall(b"tl:streams:" + source).items()
        for stream in [orjson.loads(raw)]
    ]
    return {
        "leader": session and session.decode().split()[0],
        "watches": sorted(watches, key=lambda each: each["watch"]),
    }


def backlog(broker: Broker) -> dict[str, int]:
    """For each task that has any, the keys that are due and have not started."""
    lines, pipeline = list(broker.redis.smembers("tl:lines")), broker.redis.pipeline(transaction=False)
    for line in lines:
        pipeline.zcard(b"tl:ready:" + line)
    *waiting, sent = pipeline.hkeys("tl:sent").execute()
    counts = Counter[str]()
    for entry, count in (*zip(lines, waiting, strict=True), *Counter(sent).items()):
        counts[entry.decode().split("|")[1]] += count
    return dict(sorted((+counts).items()))


def failing(broker: Broker) -> list[Json]:
    now = clock_ms(broker)
    found = (_failure(item.decode(), raw, now) for item, raw in broker.redis.hscan_iter("tl:failing", count=1000))
    return sorted(filter(None, found), key=lambda each: (each["task"], each["key"]))


def _failure(item: str, raw: Any, now: int) -> Json | None:
    if not raw or (record := orjson.loads(raw))["quiet"]:
        return None
    _, task, _, _, key = item.split("|", 4)
    retry = max(record["retry"] - now, 0) / 1000 if "retry" in record else None
    return {"task": task, "key": key, "error": record["error"], "attempts": record["attempts"], "retryInSeconds": retry}


def key_state(broker: Broker, task: Task, key: str) -> Json:
    """Where one task stands with one key."""
    item, now = task.item(key), clock_ms(broker)
    pipeline = broker.redis.pipeline(transaction=False)
    pipeline.hget("tl:leases", f"{task.scope}|{key}").zscore(f"tl:ready:{task.line}", key).hexists("tl:sent", item)
    pipeline.hexists(f"tl:parked:{task.scope}|{key}", item).zscore("tl:timers", item).hget("tl:failing", item)
    holder, ready, sent, parked, timer, failure, links = pipeline.smembers(f"tl:links:{item}").execute()
    return {
        "task": task.name,
        "running": bool(holder) and holder.decode().partition("|")[2] == item,
        "queued": bool(ready or sent or parked),
        "timerInSeconds": timer and max(timer - now, 0) / 1000,
        "failure": _failure(item, failure, now),
        "dependsOn": objects_among(links),
    }


def history(broker: Broker, scope: str, key: str) -> list[Json]:
    """The last runs that did something, newest first."""
    now = clock_ms(broker)
    runs = map(orjson.loads, broker.redis.lrange(f"tl:history:{scope}|{key}", 0, -1))
    return [run | {"secondsAgo": (now - run["started"]) / 1000} for run in runs]
