"""A member's impersonator may act as those whom the hub allows to reach that member, and as nobody else."""

import pytest
import urllib3

from tests.tasks.fleet.driver import unique
from towline import ClusterRole, ClusterRoleBinding, Secret, secret_text
from towline.tasks.fleet.api import Cluster
from towline.tasks.fleet.clusters.impersonation import grants, reach_of
from towline.testing import wait_until

PROXY = {"apiGroups": ["cluster.karmada.io"], "resources": ["clusters/proxy"], "verbs": ["get"]}


def allow(name, clusters, *subjects):
    role = {"apiGroup": ClusterRole.group, "kind": "ClusterRole", "name": name}
    rules = [PROXY | {"resourceNames": clusters}]
    return ClusterRole(name, rules=rules), ClusterRoleBinding(name, roleRef=role, subjects=list(subjects))


def may_act_as(fleet, member, user, group=None):
    token = secret_text(fleet.hub.get(Secret, f"karmada-cluster/{member}-impersonator"), "token")
    headers = {"Authorization": f"Bearer {token}", "Impersonate-User": user}
    headers |= {"Impersonate-Group": group} if group else {}
    cluster = fleet.clusters[member]
    with urllib3.PoolManager(ca_certs=cluster.ca_file) as pool:
        answer = pool.request("GET", f"{cluster.url}/api", headers=headers)
    assert answer.status == 200 or b"cannot impersonate" in answer.data
    return answer.status == 200


def test_the_impersonator_acts_as_the_allowed_subjects_and_as_nobody_else(fleet, ns):
    user, group, robot = unique("user"), unique("group"), f"system:serviceaccount:{ns}:robot"
    subjects = [{"kind": "User", "name": user}, {"kind": "Group", "name": group}]
    role, binding = allow(ns, ["member1"], *subjects, {"kind": "ServiceAccount", "namespace": ns, "name": "robot"})
    assert not may_act_as(fleet, "member1", user)
    fleet.apply(role, binding)
    wait_until(lambda: may_act_as(fleet, "member1", user, group) and may_act_as(fleet, "member1", robot))
    fleet.event(Cluster.KIND("member1"), "SyncImpersonationConfigSucceed")

    assert not may_act_as(fleet, "member1", "someone-else")
    assert not may_act_as(fleet, "member1", user, "another-group")
    assert not may_act_as(fleet, "member1", "system:serviceaccount:kube-system:robot")
    assert not may_act_as(fleet, "member2", user)

    with fleet.refusing("^UPDATE works karmada-es-member1/karmada-impersonator-"):
        fleet.delete(binding)
        fleet.event(Cluster.KIND("member1"), "SyncImpersonationConfigFailed", "refused by the test")
    wait_until(lambda: not may_act_as(fleet, "member1", user) and not may_act_as(fleet, "member1", robot))
    fleet.delete(role)


@pytest.mark.parametrize(
    ("rule", "reaches"),
    [
        (PROXY, {"a", "b"}),
        (PROXY | {"resourceNames": ["a"]}, {"a"}),
        (PROXY | {"resourceNames": ["*", "/"]}, set()),
        (PROXY | {"resources": ["clusters"]}, set()),
        (PROXY | {"apiGroups": ["apps"], "resources": ["*"]}, set()),
        ({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}, {"a", "b"}),
        ({"apiGroups": ["*"], "resources": ["*"], "resourceNames": ["b"], "verbs": ["*"]}, {"b"}),
        ({"apiGroups": ["search.karmada.io"], "resources": ["proxying/proxy"], "verbs": ["get"]}, {"a", "b"}),
        ({"nonResourceURLs": ["*"], "verbs": ["*"]}, set()),
    ],
)
def test_which_clusters_a_rule_reaches(rule, reaches):
    reach = reach_of(ClusterRole("role", rules=[rule]))
    assert {name for name in "ab" if reach & {name, "/"}} == reaches


def test_no_rule_is_written_without_names_since_it_would_allow_everyone():
    assert [each.get("rules") for each in grants([], "home")] == [[], None]
    role, _ = grants([{"kind": "User", "name": name} for name in "bab"], "home")
    assert [(rule["resources"], rule["resourceNames"]) for rule in role["rules"]] == [(["users"], ["a", "b"])]
