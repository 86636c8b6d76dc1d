import pytest

from tests.tasks.fleet.shapes import config_map, deployment, manifest, policy, selecting
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import ClusterPropagationPolicy, PropagationPolicy
from towline.tasks.fleet.explain import follow
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.names import Ref, binding_name, work_name
from towline.tasks.fleet.policies.choice import choose, with_claim
from towline.tasks.fleet.policies.lazy import user_digest
from towline.tasks.redis.api import RedisCluster

WEB = deployment("web", "shop", labels={"tier": "front"})
BY_NAME, BY_KIND = selecting(WEB), selecting(WEB, namespace="shop")
BY_LABEL = selecting(WEB, labelSelector={"matchLabels": {"tier": "front"}})
BARE, SHARED = Hub(shared=False), Hub()


def typed(name, selector, namespace="shop", **spec):
    made = policy(name, namespace, [selector], **spec)
    made["metadata"]["uid"] = f"uid-{name}"
    return (PropagationPolicy if namespace else ClusterPropagationPolicy).parse(made)


def winner(template, *policies, hub=BARE):
    chosen = choose(template, policies, hub).policy
    assert chosen is choose(template, policies[::-1], hub).policy
    return chosen and chosen.name


def test_names_are_karmadas():
    assert work_name("Deployment", "default", "nginx") == "nginx-687f7fb96f"
    assert binding_name("ClusterRole", "System:View") == "system.view-clusterrole"


@pytest.mark.parametrize("key", ["Deployment.v1.apps/shop/web", "ClusterRole.v1.rbac.authorization.k8s.io/a:b"])
def test_a_template_key_reads_back(key):
    assert Ref.parse(key).key == key


def test_a_bad_template_key_shows_the_form():
    with pytest.raises(ValueError, match=r"such as Deployment\.v1\.apps/default/nginx"):
        Ref.parse("shop/web")


@pytest.mark.parametrize(
    ("loser", "better"),
    [
        (typed("a", BY_KIND), typed("z", BY_LABEL)),
        (typed("a", BY_LABEL), typed("z", BY_NAME)),
        (typed("a", BY_NAME), typed("z", BY_KIND, priority=1)),
        (typed("a", BY_NAME, priority=-1), typed("z", BY_KIND)),
        (typed("a", BY_NAME, None, priority=9), typed("z", BY_KIND)),
        (typed("b", BY_NAME), typed("a", BY_NAME)),
    ],
)
def test_scope_then_priority_then_rank_then_name(loser, better):
    assert winner(WEB, loser, better) == better.name


@pytest.mark.parametrize(
    "stranger",
    [
        typed("a", BY_NAME, "elsewhere"),
        typed("a", BY_NAME | {"namespace": "elsewhere"}),
        typed("a", BY_LABEL | {"name": "other"}),
        typed("a", BY_NAME | {"apiVersion": "apps/v2"}),
    ],
)
def test_what_does_not_match(stranger):
    assert winner(WEB, stranger) is None


@pytest.mark.parametrize(
    ("holder_namespace", "challenger", "takes_over"),
    [
        ("shop", typed("new", BY_NAME, priority=9), False),
        ("shop", typed("new", BY_NAME, priority=6, preemption="Always"), True),
        ("shop", typed("new", BY_NAME, priority=5, preemption="Always"), False),
        ("shop", typed("new", BY_NAME, None, priority=9, preemption="Always"), False),
        (None, typed("new", BY_NAME, priority=-9, preemption="Always"), True),
        (None, typed("new", BY_NAME, None, priority=6, preemption="Always"), True),
        (None, typed("new", BY_NAME, priority=9), False),
    ],
)
def test_a_claim_sticks_unless_it_is_preempted(holder_namespace, challenger, takes_over):
    holder = typed("old", BY_KIND, holder_namespace, priority=5)
    assert winner(with_claim(WEB, holder), holder, challenger) == ("new" if takes_over else "old")


@pytest.mark.parametrize(
    "obj",
    [
        config_map("a", "kube-system"),
        config_map("a", "karmada-es-member1"),
        config_map("a", "karmada-cluster"),
        config_map("a", "shop", labels={marks.CLAIMED_BY: "MultiClusterService"}),
        manifest("coordination.k8s.io/v1", "Lease", "a", "shop"),
        manifest("policy.karmada.io/v1alpha1", "OverridePolicy", "a", "shop"),
    ],
)
def test_what_is_never_a_template(obj):
    assert winner(obj, typed("all", selecting(obj), None)) is None


@pytest.mark.parametrize(
    "obj",
    [
        config_map("kube-root-ca.crt", "shop"),
        manifest("v1", "ServiceAccount", "default", "shop"),
        manifest("v1", "Pod", "web-1", "shop", metadata={"ownerReferences": [{"controller": True}]}),
    ],
)
def test_on_a_shared_hub_what_its_controllers_made_must_be_named(obj):
    broad, named = typed("broad", selecting(obj, namespace="shop")), typed("named", selecting(obj))
    assert (winner(obj, broad, hub=SHARED), winner(obj, named, hub=SHARED)) == (None, "named")
    assert winner(obj, broad) == (None if obj.kind == "ConfigMap" else "broad")


def test_only_a_users_change_moves_the_lazy_digest():
    touched = with_claim(WEB, typed("p", BY_NAME)).clone()
    touched["status"] = {"replicas": 1}
    touched["metadata"] |= {"resourceVersion": "7", "generation": 3}
    touched["metadata"]["annotations"] |= {"deployment.kubernetes.io/revision": "2", marks.LAZY_DIGEST: "x"}
    assert user_digest(touched, SHARED) == user_digest(WEB, SHARED)
    touched["metadata"]["labels"]["team"] = "a"
    assert user_digest(touched, SHARED) != user_digest(WEB, SHARED)


def test_explain_says_that_no_policy_selects_a_template_but_not_an_object_of_another_family(hub, namespace):
    assert list(follow(config_map("a", namespace), hub)) == ["policy: none, as no policy selects it"]
    assert list(follow(RedisCluster.KIND("a", namespace), hub)) == []
