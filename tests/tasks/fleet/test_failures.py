"""Writes that the hub refuses are reported on the right objects, and made once it relents."""

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import config_map, deployment, manifest, on, policy, selecting
from towline import Namespace
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.names import Ref

REFUSED = "refused by the test"


def test_each_step_of_propagation_reports_its_refusal(fleet, ns):
    web = deployment("web", ns, pod={"volumes": [{"name": "v", "configMap": {"name": "settings"}}]})
    settings, work_name = config_map("settings", ns), Ref.of(web).work_name
    with fleet.refusing(f"CREATE resourcebindings {ns}/settings"):
        with fleet.refusing(f"CREATE works .*/{work_name}"):
            with fleet.refusing(f"CREATE resourcebindings {ns}/web"):
                rules = fleet.apply(policy("p", ns, [selecting(web)], on("member1"), propagateDeps=True), web, settings)
                fleet.event(web, "ApplyPolicyFailed", REFUSED)
            binding = fleet.bound(web)
            for subject in (web, binding):
                fleet.event(subject, "SyncWorkFailed", REFUSED)
        fleet.event(binding, "SyncScheduleResultToDependenciesFailed", REFUSED)
    fleet.copy(settings, "member1")
    fleet.applied(web)

    with fleet.refusing(f"DELETE works .*/{work_name}|UPDATE (resourcebindings|deployments)/status {ns}/web"):
        fleet.patch(web, {"spec": {"replicas": 2}})
        for subject in (web, binding):
            fleet.event(subject, "AggregateStatusFailed", REFUSED)
        fleet.patch(rules, {"spec": {"placement": on("member2")}})
        fleet.event(binding, "CleanupWorkFailed", REFUSED)
    fleet.replicas(web, {"member2": 2})
    fleet.applied(web)


def test_each_step_of_a_clusters_life_reports_its_refusal(fleet):
    name = unique("paper")
    cluster, space = Cluster.KIND(name, spec={"syncMode": "Pull"}), Namespace(f"karmada-es-{name}")
    with fleet.refusing(f"CREATE namespaces .*/{space.name}"):
        fleet.apply(cluster)
        fleet.event(cluster, "CreateExecutionSpaceFailed", REFUSED)
    fleet.event(cluster, "CreateExecutionSpaceSucceed")
    assert fleet.get(space).labels["karmada.io/system"] == "true"
    fleet.event(cluster, "TaintClusterSucceed", "cluster.karmada.io/not-ready:NoSchedule")

    with fleet.refusing(f"UPDATE clusters /{name}"):
        fleet.patch(cluster, {"spec": {"taints": [{"key": "drain", "effect": "NoExecute"}]}})
        fleet.event(cluster, "TaintClusterFailed", REFUSED)
    fleet.wait(lambda: fleet.get(cluster), lambda c: [bool(t["timeAdded"]) for t in c["spec"]["taints"]] == [True] * 2)

    with fleet.refusing(f"DELETE namespaces .*/{space.name}"):
        fleet.delete(cluster)
        fleet.event(cluster, "RemoveExecutionSpaceFailed", REFUSED)
    fleet.event(cluster, "RemoveExecutionSpaceSucceed")


def test_two_kinds_that_would_share_a_binding_are_told_so(fleet, ns):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role"}
    first, second = (manifest(*role.values(), name, ns, rules=[]) for name in ("a:b", "a.b"))
    fleet.apply(first, policy("p", ns, [role], on("member1")))
    fleet.applied(first)
    fleet.apply(second)
    fleet.event(second, "ApplyPolicyFailed", "is taken by")
    assert fleet.binding(first)["spec"]["resource"]["name"] == "a:b"
    fleet.delete(second)
