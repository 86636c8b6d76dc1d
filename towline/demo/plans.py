"""The tour's chapter on Plans."""

from towline import ClusterRole, ClusterRoleBinding, Namespace, Node, ServiceAccount, connect, dig, find_condition
from towline.demo.tour import Tour
from towline.tasks.plans.api import Plan

_HOME = "system-upgrade"
_MANIFEST = """
    apiVersion: upgrade.cattle.io/v1
    kind: Plan
    metadata: {name: os, namespace: system-upgrade}
    spec:
      version: v2.0.0
      concurrency: 1
      nodeSelector: {}
      suspend: true
      cordon: true
      serviceAccountName: system-upgrade
      postCompleteLabels: {example.com/os: $(LATEST_VERSION)}
      upgrade:
        image: lab.invalid/shell
        command: [sh, -c, "echo $SYSTEM_UPGRADE_PLAN_LATEST_VERSION > /host/os-version"]
"""


def chapter(tour: Tour) -> None:
    """Rolling node upgrades"""
    hub = connect(tour.cluster.kubeconfig)
    role = {"apiGroup": ClusterRole.group, "kind": "ClusterRole", "name": _HOME}
    account = {"kind": "ServiceAccount", "name": _HOME, "namespace": _HOME}
    hub.apply(Namespace(_HOME))
    hub.apply(ServiceAccount(_HOME, _HOME))
    hub.apply(ClusterRole(_HOME, rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}]))
    hub.apply(ClusterRoleBinding(_HOME, roleRef=role, subjects=[account]))

    def plan_is(reason: str) -> Plan | None:
        plan = hub.get(Plan, f"{_HOME}/os")
        return plan if plan and dig(find_condition(plan, "Complete"), "reason") == reason else None

    tour.step("Apply a Plan of system-upgrade-controller's kind, suspended, and ask what it would do")
    tour.apply(_MANIFEST)
    tour.wait("the Plan is resolved, and held", lambda: plan_is("Suspended"))
    tour.towline("explain", "plan", f"{_HOME}/os")

    tour.step("Let it go: each node in turn is cordoned, upgraded by a Job, and labelled once it is Ready")
    tour.kubectl("patch", "plan", "os", "-n", _HOME, "--type=merge", "-p", '{"spec": {"suspend": false}}')
    at_once = set()

    def rolled_out() -> Plan | None:
        at_once.add(sum(bool(dig(node, "spec", "unschedulable")) for node in hub.list(Node)))
        return plan_is("Complete")

    plan = tour.wait("the Plan is Complete", rolled_out)
    tour.events(plan.raw, "Complete")
    tour.kubectl("get", "nodes", "-L", "example.com/os")
    nodes = hub.list(Node)
    written = [(tour.cluster.folder / "nodes" / node.name / "os-version").read_text() for node in nodes]
    tour.check("the Job ran on every node", set(written) == {"v2.0.0\n"})
    tour.check("no two nodes were seen cordoned at once", max(at_once) <= 1)
    tour.check("no node is left cordoned", not any(dig(node, "spec", "unschedulable") for node in nodes))
