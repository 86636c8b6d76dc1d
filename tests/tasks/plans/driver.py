"""Drives Plans as a user would. Their Jobs are real processes, which a test holds and releases through files."""

import contextlib
from pathlib import Path

from towline import Job, Node, Secret, dig, find_condition, read_manifests, secret_data
from towline.tasks.plans.api import Plan
from towline.tasks.plans.outcomes import ending
from towline.testing import events_of, wait_until

RESERVED = "lab.towline.dev/reserved"
EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPT = """
trap 'echo "end $SYSTEM_UPGRADE_NODE_NAME" >> "$DESK/log"' EXIT
trap 'exit 143' TERM
echo "start $SYSTEM_UPGRADE_NODE_NAME $SYSTEM_UPGRADE_PLAN_LATEST_VERSION" >> "$DESK/log"
while [ -e "$DESK/hold" ] && [ ! -e "$DESK/$SYSTEM_UPGRADE_NODE_NAME" ]; do sleep 0.2; done
[ ! -e "$DESK/fail" ] || exit 7
echo $SYSTEM_UPGRADE_PLAN_LATEST_VERSION > /host/$SYSTEM_UPGRADE_PLAN_NAME
"""


@contextlib.contextmanager
def plan_namespace(hub, name):
    """The example's namespace and account under another name, which shows that the example's rights suffice."""
    namespace, account, role, binding = read_manifests([EXAMPLES / "plans-account.yaml"])
    for each in (namespace["metadata"], role["metadata"], binding["metadata"], binding["roleRef"]):
        each["name"] = name
    account["metadata"]["namespace"] = binding["subjects"][0]["namespace"] = name
    made = [hub.create(each) for each in (namespace, account, role, binding)]
    try:
        yield name
    finally:
        for each in made:
            hub.delete(each, guard=False)


class Driver:
    def __init__(self, lab, hub, namespace, name, desk):
        """`desk` is a new folder, through which its Jobs and the test talk."""
        self.lab, self.hub, self.namespace, self.name, self.desk = lab, hub, namespace, name, desk
        self.key, self.label = f"{namespace}/{name}", f"plan.upgrade.cattle.io/{name}"
        desk.mkdir()
        (desk / "log").touch()

    def manifest(self, nodes, **spec):
        """`nodes` are given by name."""
        upgrade = {"image": "lab.invalid/shell", "command": ["sh", "-c", SCRIPT]}
        defaults = {
            "version": "v1",
            "concurrency": 1,
            "serviceAccountName": "system-upgrade",
            "nodeSelector": {"matchExpressions": [{"key": "name", "operator": "In", "values": list(nodes)}]},
            "tolerations": [{"key": RESERVED, "operator": "Exists"}],
            "upgrade": upgrade | {"envs": [{"name": "DESK", "value": str(self.desk)}]},
        }
        spec = {key: value for key, value in (defaults | spec).items() if value is not None}
        return Plan.KIND(self.name, self.namespace, spec=spec)

    def create(self, nodes, **spec):
        self.hub.create(self.manifest(nodes, **spec))
        return self

    def edit(self, **spec):
        self.hub.patch(self.object, {"spec": spec}, guard=False)

    def delete(self):
        if found := self.object:
            self.hub.delete(found, guard=False)
        self.wait(lambda: self.object is None, "the Plan to go")

    def put_secret(self, name, **values):
        self.hub.apply(Secret(name, self.namespace, data=secret_data(**values)))

    def hold(self):
        """Its Jobs do not end until they are released."""
        (self.desk / "hold").touch()
        return self

    def release(self, node=None):
        (self.desk / node).touch() if node else (self.desk / "hold").unlink()

    def fail(self, failing=True):
        (self.desk / "fail").touch() if failing else (self.desk / "fail").unlink()
        return self

    @property
    def object(self):
        return self.hub.get(Plan.KIND, self.key)

    @property
    def status(self):
        return self.object.get("status", {})

    def slots(self):
        return {slot["name"]: slot for slot in self.status.get("nodes", ())}

    def jobs(self):
        return self.hub.search(Job, self.namespace, labels=f"upgrade.cattle.io/plan={self.name}")

    def unfinished(self):
        return [job for job in self.jobs() if not ending(job)]

    def log(self):
        return [line.split() for line in (self.desk / "log").read_text().splitlines()]

    def started(self):
        """The node of each run of the script, in order."""
        return [line[1] for line in self.log() if line[0] == "start"]

    def most_at_once(self):
        running, most = 0, 0
        for word, *_ in self.log():
            running += 1 if word == "start" else -1
            most = max(most, running)
        return most

    def node(self, name):
        return self.hub.get(Node, name)

    def is_done(self, node):
        return self.node(node).labels.get(self.label) == self.status["latestHash"]

    def is_cordoned(self, node):
        return dig(self.node(node), "spec", "unschedulable", default=False)

    def cordon(self, node, cordoned=True):
        self.hub.patch(self.node(node), {"spec": {"unschedulable": cordoned}}, guard=False)

    def condition(self, type="Complete"):
        found = self.object
        condition = find_condition(found, type) or {}
        return condition if condition.get("observedGeneration") == found.generation else {}

    def wait(self, condition, what="", timeout=90):
        __tracebackhide__ = True
        return wait_until(condition, what, timeout, show=lambda: f"{self.status}\n{self.events()}\n{self.log()}")

    def wait_for(self, reason, words="", type="Complete", timeout=90):
        """Returns the condition's message."""
        __tracebackhide__ = True

        def reached():
            found = self.condition(type)
            return found["reason"] == reason and words in found["message"] and found

        return self.wait(reached, f"{type} to say {reason} {words}", timeout)["message"]

    def wait_started(self, count=1):
        __tracebackhide__ = True
        return self.wait(lambda: len(nodes := self.started()) >= count and nodes, f"{count} runs of the script")

    def events(self):
        return events_of(self.lab.hub, Plan.KIND(self.name, self.namespace))

    def wait_events(self, *reasons):
        __tracebackhide__ = True
        self.wait(lambda: set(reasons) <= {event.reason for event in self.events()}, f"the Events {reasons}")
        return {event.reason: event for event in self.events()}
