"""Which policy holds a template over time: claims, releases, preemption and lazy activation."""

from tests.tasks.fleet.driver import unique
from tests.tasks.fleet.shapes import config_map, deployment, on, override, policy, selecting
from towline.tasks.fleet import marks
from towline.tasks.fleet.policies.choice import claim_key, is_claimed
from towline.testing import stays

LAZY = {"activationPreference": "Lazy"}


def labelled(template, **labels):
    return [selecting(template, labelSelector={"matchLabels": labels})]


def claimed(fleet, template, holder):
    return fleet.wait(lambda: fleet.get(template), lambda t: claim_key(t) == holder.key)


def only_in(fleet, template, member):
    fleet.copy(template, member)
    fleet.gone(template, "member2" if member == "member1" else "member1")


def test_a_claim_sticks_until_a_label_edit_hands_it_to_another_policy(fleet, ns):
    settings = config_map("settings", ns, labels={"team": "a"})
    first = fleet.apply(policy("first", ns, labelled(settings, team="a"), on("member1")), settings)
    fleet.applied(settings)
    better = fleet.apply(policy("better", ns, [selecting(settings)], on("member2"), priority=9))
    fleet.wait(lambda: fleet.get(better), lambda p: p.finalizers)
    stays(lambda: claim_key(fleet.get(settings)) == first.key, seconds=0.5)
    fleet.patch(settings, {"metadata": {"labels": {"team": "b"}}})
    only_in(fleet, settings, "member2")
    assert claim_key(fleet.binding(settings)) == better.key


def test_deleting_a_policy_releases_the_claim_and_freezes_the_copies(fleet, ns):
    settings = config_map("settings", ns)
    rules = fleet.apply(policy("p", ns, [selecting(settings)], on("member1")), settings)
    fleet.applied(settings)
    fleet.delete(rules)
    fleet.gone(rules)
    assert (fleet.get(settings).labels, fleet.get(settings).annotations) == ({}, {})
    assert not is_claimed(fleet.binding(settings))
    fleet.patch(settings, {"data": {"colour": "red"}})
    fleet.run("Propagate", f"ConfigMap.v1/{ns}/settings")
    assert fleet.work(settings, "member1")["spec"]["workload"]["manifests"][0]["data"] == {"colour": "blue"}
    fleet.delete(settings)
    fleet.gone(settings, "member1")


def test_a_kind_that_is_dropped_from_the_selectors_is_released(fleet, ns):
    settings = fleet.apply(config_map("settings", ns))
    rules = fleet.apply(policy("p", ns, [selecting(settings)], on("member1"), **LAZY))
    claimed(fleet, settings, rules)
    fleet.patch(rules, {"spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "Service"}]}})
    fleet.wait(lambda: fleet.get(settings), lambda t: not t.labels and not t.annotations)
    fleet.wait(lambda: fleet.get(rules), lambda p: p.annotations[marks.SELECTED_KINDS] == "v1 Service")


def test_preemption_takes_from_a_cluster_policy_and_when_the_holders_priority_drops(fleet, ns):
    settings = config_map("settings", ns)
    selectors = [selecting(settings) | {"namespace": ns}]
    wide = fleet.apply(policy(unique("wide"), None, selectors, on("member1"), priority=9), settings)
    only_in(fleet, settings, "member1")
    with fleet.refusing(f"UPDATE configmaps {ns}/"):
        local = fleet.apply(policy("local", ns, selectors, on("member2"), priority=5, preemption="Always"))
        fleet.event(settings, "PreemptPolicyFailed", "refused by the test")
    fleet.event(settings, "PreemptPolicySucceed", f"took over from ClusterPropagationPolicy {wide.name}")
    only_in(fleet, settings, "member2")
    assert marks.CLUSTER_POLICY.id not in fleet.get(settings).labels

    rival = fleet.apply(policy("rival", ns, selectors, on("member1"), priority=3, preemption="Always"))
    fleet.patch(local, {"spec": {"priority": 1}})
    claimed(fleet, settings, rival)
    only_in(fleet, settings, "member1")
    fleet.delete(wide)


def test_a_lazy_policy_waits_for_the_templates_own_changes(fleet, ns):
    older, relabelled = config_map("older", ns, labels={"lazy": "yes"}), config_map("relabelled", ns)
    newer = config_map("newer", ns, labels={"lazy": "yes"})
    fleet.apply(
        older, relabelled, rules := policy("lazy", ns, labelled(older, lazy="yes"), on("member1"), **LAZY), newer
    )
    fleet.copy(newer, "member1")
    claimed(fleet, older, rules)
    fleet.patch(older, {"metadata": {"annotations": {"anything.karmada.io/note": "not a user's change"}}})
    stays(lambda: fleet.binding(older) is None, seconds=0.5)
    fleet.patch(older, {"data": {"colour": "red"}})
    fleet.copy(older, "member1")
    fleet.wait(lambda: fleet.get(rules), lambda p: p.annotations[marks.FIRST_SEEN].endswith("swept"))
    fleet.patch(relabelled, {"metadata": {"labels": {"lazy": "yes"}}})
    fleet.copy(relabelled, "member1")

    fleet.patch(rules, {"spec": {"placement": on("member2")}})
    fleet.run("Propagate", f"ConfigMap.v1/{ns}/newer")
    assert fleet.binding(newer)["spec"]["placement"] == on("member1")
    fleet.patch(newer, {"data": {"colour": "green"}})
    only_in(fleet, newer, "member2")
    assert fleet.get(older, "member2") is None


def test_a_lazy_deployments_rollout_is_seen_to_finish(fleet, ns):
    web = deployment("web", ns)
    fleet.apply(policy("lazy", ns, [selecting(web)], on("member1"), **LAZY), web)
    fleet.wait(
        lambda: fleet.get(web),
        lambda t: marks.LAZY_DIGEST in t.annotations and t["status"]["observedGeneration"] == t.generation,
    )


def test_a_policy_with_several_broad_selectors_is_still_found_after_an_edit(fleet, ns):
    rules = fleet.apply(policy("p", ns, [{"apiVersion": "v1", "kind": kind} for kind in ("ConfigMap", "Secret")]))
    fleet.wait(lambda: fleet.get(rules), lambda p: p.finalizers)
    fleet.patch(rules, {"spec": {"placement": on("member1")}})
    fleet.copy(fleet.apply(config_map("settings", ns)), "member1")


def test_among_many_policies_each_kind_of_selector_is_found_and_an_override_wakes_only_its_own(fleet, ns):
    first, second = (config_map(app, ns, labels={"app": app, "team": "shop"}) for app in ("app-0", "app-1"))
    odd, named = config_map("odd", ns, labels={"odd": "yes"}), config_map("named", ns)

    def by(**selector):
        return [selecting(first, labelSelector=selector)]

    apps = [f"app-{number}" for number in range(20)]
    fleet.apply(
        *(policy(app, ns, by(matchLabels={"team": "shop", "app": app}), on("member1")) for app in apps),
        policy("odd", ns, by(matchExpressions=[{"key": "odd", "operator": "Exists"}]), on("member1")),
        policy("named", ns, [selecting(named)], on("member1")),
        *(templates := (first, second, odd, named)),
    )
    for template in templates:
        assert fleet.copy(template, "member1").annotations[marks.POLICY.name] == template.name

    red = [{"path": "/data/colour", "operator": "replace", "value": "red"}]
    fleet.apply(tweak := override("red", ns, by(matchLabels={"app": "app-1"}), plaintext=red))
    fleet.copy(second, "member1", lambda copy: copy["data"]["colour"] == "red")
    assert "may select 1 templates" in fleet.run("SyncOverride", tweak.key).stdout
