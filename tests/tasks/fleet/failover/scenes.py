"""What the failover tests set up, and look at."""

from tests.tasks.fleet.shapes import deployment, divided, policy, selecting
from towline import Node, dig, find_condition
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.api.taints import ClusterTaintPolicy

MEMBERS = ("member1", "member2")
EVEN = divided({"member1": 1, "member2": 1})

WHEN_DOWN = ClusterTaintPolicy.KIND(
    "when-down",
    spec={
        "addOnConditions": [{"conditionType": "Ready", "operator": "NotIn", "statusValues": ["True"]}],
        "removeOnConditions": [{"conditionType": "Ready", "operator": "In", "statusValues": ["True"]}],
        "taints": [{"key": "down", "effect": "NoExecute"}],
    },
)


def run(fleet, ns, placement, replicas=2, *, name="web", picky=False, **spec):
    """A Deployment and its policy. The pods of a `picky` one are stuck in a member until `welcome` is called."""
    web = deployment(name, ns, replicas, pod={"nodeSelector": {ns: "welcome"}} if picky else None)
    fleet.apply(policy(name, ns, [selecting(web)], placement, **spec), web)
    return web


def welcome(fleet, ns, member):
    for node in fleet.members[member].list(Node):
        fleet.patch(node, {"metadata": {"labels": {ns: "welcome"}}}, member)


def taint(fleet, member, key="drain"):
    taints = [{"key": key, "effect": "NoExecute"}] if key else None
    fleet.patch(Cluster.KIND(member), {"spec": {"taints": taints}})


def taints(fleet, member):
    return {taint["key"] for taint in dig(fleet.get(Cluster.KIND(member)), "spec", "taints", default=())}


def shares(binding):
    return {target["name"]: target.get("replicas") for target in binding["spec"].get("clusters", ())}


def tasks(binding):
    return {task["fromCluster"]: task for task in binding["spec"].get("gracefulEvictionTasks", ())}


def health(binding):
    return {item["clusterName"]: item["health"] for item in dig(binding, "status", "aggregatedStatus", default=())}


def healthy(fleet, web, *members):
    return fleet.bound(web, lambda binding: health(binding) == dict.fromkeys(members, "Healthy"))


def is_stranded(binding):
    return bool(tasks(binding)) and find_condition(binding, "Scheduled")["status"] == "False"


def start_afresh(stack, meanwhile=lambda: None):
    """Kill every process and flush Redis, so that only what is in the API server is left."""
    for process in [*stack.watchers, *stack.workers, *stack.beats]:
        process.stop() if process in stack.watchers else process.kill()  # A killed leader's Lease would have to expire.
    stack.broker.flush()
    meanwhile()
    for process in [stack.start(role, wait=False) for role in ("watcher", "worker", "beat")]:
        stack.wait_ready(process)
