"""A stack that runs the Probe controllers in one namespace, and what tests ask of it."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.workers.probes import Probe
from towline import connect, dig, find_condition
from towline.testing import Stack, events_of, wait_until

INCLUDE = ["tests.workers.probes"]
ROOT = Path(__file__).parents[2]


class Rig:
    def __init__(self, lab, namespace, folder, env=None, **options):
        self.namespace, self.folder = namespace, folder
        (folder / "journal").touch()
        options = {"namespaces": [namespace], "worker_args": ["--concurrency=4"], "beat": False} | options
        env = {"PROBE_FOLDER": str(folder), "PYTHONPATH": str(ROOT)} | (env or {})
        self.stack = Stack(lab, include=INCLUDE, env=env, **options)
        self.hub = connect(self.stack.cluster.kubeconfig)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.stop()

    def key(self, name):
        return f"{self.namespace}/{name}"

    def create(self, name, kind=Probe, **spec):
        return self.hub.create(kind.KIND(name, self.namespace, **({"spec": spec} if kind is Probe else {})))

    def edit(self, name, **spec):
        return self.hub.patch(Probe.KIND(name, self.namespace), {"spec": spec})

    def get(self, name, kind=Probe.KIND):
        return self.hub.get(kind, self.key(name))

    def ready(self, name, status="True", kind=Probe.KIND):
        """Waits for the Ready condition of the present generation, and returns it."""

        def current():
            obj = self.get(name, kind)
            found = find_condition(obj, "Ready")
            return found and (found["status"], found["observedGeneration"]) == (status, obj.generation) and found

        return wait_until(current, f"{name} to be Ready={status}", show=lambda: self.get(name, kind))

    def sees(self, name, field, text):
        wait_until(
            lambda: text in dig(self.get(name), "status", "seen", field, default=""), show=lambda: self.get(name)
        )

    def journal(self):
        lines = (self.folder / "journal").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def runs(self, name, task="SyncProbe", edge="start"):
        return [e for e in self.journal() if (e["key"], e["task"], e["edge"]) == (self.key(name), task, edge)]

    def events(self, name, reason):
        return [event for event in events_of(self.stack.cluster, self.get(name)) if event.reason == reason]

    def json(self, *command):
        return json.loads(self.stack.towline(*command, "-o", "json").stdout)

    def idle(self):
        """Waits until the watcher has seen all that has happened to Probes, and nothing is in line or running."""
        marker = self.hub.create(Probe.KIND("", self.namespace, metadata={"generateName": "marker-"}))
        self.ready(marker.name)
        with self.stack.broker.client() as broker:
            wait_until(lambda: not broker.exists("tl:since", "tl:leases"), "the queue to empty")

    def watches(self):
        """Each watch's name and state."""
        with self.stack.broker.client() as broker:
            streams = [
                each
                for source in set(broker.hvals("tl:stores"))
                for each in broker.hgetall(b"tl:streams:" + source).items()
            ]
        return {store.decode(): json.loads(state)["state"] for store, state in streams}

    @contextmanager
    def flag(self, flag, name):
        """With `hold`, runs on this name block; with `fail`, they fail."""
        file = self.folder / f"{flag}.{name}"
        file.touch()
        try:
            yield
        finally:
            file.unlink()


def overlaps(journal):
    """The keys that ever ran twice at once, under any tasks."""
    running, found = set(), set()
    for entry in journal:
        if entry["edge"] == "start":
            found |= running & {entry["key"]}
            running.add(entry["key"])
        else:
            running.discard(entry["key"])
    return found
