"""Controllers that the engine's tests load. A Probe's spec says how to behave, and each run is noted in a journal."""

import json
import os
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

from pydantic import field_validator

from towline import (
    Access,
    ConfigMap,
    Failure,
    Model,
    Outcome,
    Remotes,
    Resource,
    Secret,
    Status,
    Terminal,
    Wait,
    Watch,
    actor,
    controller,
    index,
    on_delete,
    secret_text,
)

FOLDER = Path(os.environ.get("PROBE_FOLDER", "."))
GROUP = "test.towline.dev"


class ProbeSpec(Model):
    value: int = 0
    seconds: float = 0
    outcome: str = "succeed"
    requeue: float | None = None
    children: dict[str, dict[str, str]] = {}  # noqa: RUF012
    secret_child: str | None = None
    """The Secret to copy into a child."""
    config_maps: list[str] = []  # noqa: RUF012
    secret: str | None = None
    site: str | None = None
    follows: str | None = None
    """A kind, as `apiVersion kind`, whose namesake wakes this Probe."""
    tag: str = ""
    number: str = "1"

    @field_validator("number")
    @classmethod
    def _digits(cls, value):
        if not value.isdigit():
            raise ValueError("must be digits")
        return value


class ProbeStatus(Status):
    value: int | None = None
    seen: dict[str, str] = {}  # noqa: RUF012


class Probe(Resource, group=GROUP):
    spec: ProbeSpec = ProbeSpec()
    status: ProbeStatus = ProbeStatus()


class Held(Resource, group=GROUP):
    status: Status = Status()


class Site(Resource, group=GROUP, namespaced=False):
    spec: dict[str, str]


SITES = Remotes(
    "site", Site, lambda site, hub: Access(site["spec"]["url"], site["spec"]["token"], site["spec"]["ca"].encode())
)
FOLLOWED = Watch(labels={"probe": None}, to=lambda obj: [f"{obj.labels['probe']}/{obj.name}"])
BY_TAG = index(Probe, "tag", lambda probe: [probe["spec"]["tag"]])


@contextmanager
def noted(ctx, **more):
    """Notes a run's start and end. It blocks while the file `hold.<name>` exists, and fails with `fail.<name>`."""

    def note(edge):
        entry = {"task": ctx.task.name, "key": ctx.key, "edge": edge, "pid": os.getpid(), "time": time.time(), **more}
        with (FOLDER / "journal").open("a") as journal:
            journal.write(json.dumps(entry) + "\n")

    name = ctx.key.rpartition("/")[2]
    note("start")
    try:
        while (FOLDER / f"hold.{name}").exists():
            time.sleep(0.02)
        if (FOLDER / f"fail.{name}").exists():
            raise Failure("told to fail")
        yield
    finally:
        note("end")


@controller(
    "SyncProbe", Probe, owns=[ConfigMap, Secret], watches=[FOLLOWED], condition="Ready", uses={"*.*": "get list watch"}
)
def sync_probe(probe, ctx):
    spec, seen = probe.spec, {}
    with noted(ctx, value=spec.value):
        time.sleep(spec.seconds)
        for name in spec.config_maps:
            found = ctx.depend_on(ConfigMap, name)
            seen[name] = json.dumps(found and [found.get("data"), found.get("binaryData")])
        password = secret_text(ctx.depend_on(Secret, spec.secret) or {}, "password") if spec.secret else None
        if password:
            seen["length"] = str(len(password))
        if spec.follows:
            cluster = ctx.cluster(SITES, spec.site) if spec.site else ctx
            kind = cluster.resolve(*spec.follows.split())
            ctx.subscribe(kind, FOLLOWED, on=cluster)
            found = cluster.get(kind, f"default/{probe.name}" if spec.site else probe.key, labels={"probe": None})
            seen["followed"] = found.labels.get("says", "") if found else "nothing"
        if spec.outcome == "crash":
            raise ValueError(f"cannot log in with {password}")
        if spec.outcome == "terminal":
            raise Terminal("this can never work", reason="Hopeless")
        if spec.outcome == "wait":
            raise Wait("not yet", reason="Patience")
        children = [ConfigMap(*reversed(key.split("/")), data=data) for key, data in spec.children.items()]
        if spec.secret_child:
            children.append(Secret(f"{probe.name}-copy", data=ctx.depend_on(Secret, spec.secret_child)["data"]))
        status = ProbeStatus(value=spec.value, seen=seen)
        return Outcome(f"saw {spec.value}", status, children, spec.requeue)


@actor("PokeProbe", Probe, uses={ConfigMap: "create"})
def poke_probe(probe, ctx):
    """Leave a ConfigMap named after this process."""
    with noted(ctx):
        if probe.spec.tag == "write":
            ctx.create(ConfigMap(f"{probe.name}-{os.getpid()}", probe.namespace))
        if probe.spec.tag == "litter":
            litter = Failure("refers to itself")
            litter.also = [litter]
            weakref.finalize(litter, print, "the litter was collected", flush=True)
        if probe.spec.tag == "refuse":
            ctx.depend_on(ConfigMap, "excuse")
            raise Terminal("will not be poked")
        return "poked"


@actor("CountDown", Probe)
def count_down(probe, ctx):
    left = int(probe.status.seen.get("left", 3))
    status = probe.status.but(seen={"left": str(left - 1)})
    return Outcome(f"{left - 1} left", status, requeue_after=0.01 if left > 1 else None, done=left == 1)


@actor("ReadBack", Probe, uses={Probe: "create delete"})
def read_back(probe, ctx):
    """Report what the cache shows straight after each write."""

    def tagged():
        return len(ctx.list(Probe, probe.namespace, where=BY_TAG(probe.name)))

    made = ctx.create(Probe.KIND(f"{probe.name}-made", probe.namespace, spec={"tag": probe.name}))
    found, created = ctx.get(Probe, made.key), tagged()
    ctx.delete(made, guard=False)
    return f"found {found is not None}, listed {created}, then {tagged()}"


@actor("Chatter", Probe)
def chatter(probe, ctx):
    for number in range(probe.spec.value):
        ctx.event("Said", probe.spec.tag or f"message {number}")


@on_delete("ForgetProbe", Probe)
def forget_probe(last, ctx):
    with noted(ctx, value=last.get("spec", {}).get("value"), uid=last.uid):
        return "forgotten"


@controller("SyncHeld", Held, condition="Ready")
def sync_held(held, ctx):
    return None


@sync_held.finalizer(f"{GROUP}/clean-up")
def clean_up(held, ctx):
    with noted(ctx):
        return "cleaned"


@actor("Tick", Held, every=0.5)
def tick(held, ctx):
    if held.labels.get("tick"):
        with noted(ctx):
            pass
