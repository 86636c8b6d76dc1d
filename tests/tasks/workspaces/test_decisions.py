"""Names, type resolution, templates, the choice of shard and phases: no cluster is needed."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline import Terminal, condition, is_label_key, is_label_value, parse_time
from towline.tasks.workspaces import Shard, Workspace, WorkspaceType, kubeconfigs, names, phases, templates
from towline.tasks.workspaces.lineage import resolve
from towline.tasks.workspaces.scheduling import choose

CREATED = "2030-01-01T00:00:00Z"


def blueprint(start="a", **specs):
    def lookup(name):
        if name not in specs:
            return None
        spec = dict(specs[name])
        spec["extend"] = {"with": [{"name": base} for base in spec.pop("bases", ())]}
        return WorkspaceType.parse({"metadata": {"name": name}, "spec": spec})

    return resolve(start, lookup)


def workspace(uid="u", status=None, metadata=None, **spec):
    meta = {"name": "w", "namespace": "team-a", "uid": uid, "creationTimestamp": CREATED, **(metadata or {})}
    return Workspace.parse({"metadata": meta, "spec": spec, "status": status or {}})


def shard(name, labels=None, ready=True, reachable=True, metadata=None, **spec):
    conditions = [condition("Ready", ready, "Why"), condition("Reachable", reachable, "Why")]
    meta = {"name": name, "labels": labels or {}, **(metadata or {})}
    return Shard.parse({"metadata": meta, "spec": spec, "status": {"conditions": conditions}})


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("root", "1pfxsevk"), ("amber", "29hdqnv7"), ("shard-1", "2e1tfbst"), ("input50", "04xtfzml")],
)
def test_the_hash_agrees_with_kcp(name, expected):
    assert names.short_hash(name) == expected


def test_pending_entries_make_valid_labels_with_kcps_digests():
    digest = "d1d6459a03641b6fd7560fc2849f6c66fa971a0afeded6ba2d2743f2"
    labels = names.initializer_label("root:universal") | names.terminator_label("root:universal")
    assert labels == {
        f"initializer.internal.towline.dev/{digest[:35]}": digest,
        f"terminator.internal.towline.dev/{digest[:36]}": digest,
    }
    assert all(is_label_key(key) and is_label_value(value) for key, value in labels.items())


@given(st.from_regex(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", fullmatch=True), st.uuids())
def test_a_namespace_name_fits_and_ends_in_the_hash_of_the_uid(name, uid):
    made = names.namespace_name(name, str(uid))
    assert is_label_value(made)
    assert made == f"{name[:54]}-{names.short_hash(str(uid))}"


def test_a_diamond_lists_gates_as_met_and_merges_bases_first():
    gated = {"initializer": True, "terminator": True}
    made = blueprint(a={"bases": "bc", **gated}, b={"bases": "d", **gated}, c={"bases": "d", **gated}, d=gated)
    assert made.initializers == ["b", "d", "c", "a", "system:templates"]
    assert made.terminators == ["b", "d", "c", "a"]
    assert made.types == ["d", "b", "c", "a"]


def test_an_empty_type_is_fenced():
    made = blueprint(a={})
    assert (made.pod_security, made.network_isolation, made.maintained) == ("baseline", True, True)
    assert not made.cluster_scoped_templates


def test_the_most_derived_setting_wins_and_silence_inherits():
    base = {
        "podSecurity": "restricted",
        "networkIsolation": True,
        "quota": {"hard": {"pods": 5, "cpu": 0.5}},
        "limitRange": {"limits": [{"max": {"cpu": 2, "memory": "1024Mi"}}]},
        "templates": [config_map("same", v="base"), config_map("other")],
        "additionalWorkspaceLabels": {"from": "base"},
    }
    derived = {
        "bases": "b",
        "networkIsolation": False,
        "quota": {"hard": {"pods": "9"}},
        "limitRange": {"limits": [{"max": {"cpu": 1}}]},
        "templates": [config_map("same", v="derived")],
    }
    made = blueprint(a=derived, b=base)
    assert (made.pod_security, made.network_isolation, made.labels) == ("restricted", False, {})
    assert made.quota == {"pods": "9", "cpu": "500m"}
    assert made.limits == [{"type": "Container", "max": {"cpu": "1", "memory": "1Gi"}}]
    assert made.templates == [config_map("same", v="derived"), config_map("other")]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({}, "WorkspaceType a does not exist"),
        ({"a": {"bases": "b"}}, "b, which a extends, does not exist"),
        ({"a": {"bases": "a"}}, "cycle: a -> a"),
        ({"a": {"bases": "b"}, "b": {"bases": "c"}, "c": {"bases": "b"}}, "cycle: a -> b -> c -> b"),
        ({"a": {"bases": ["t0"]}} | {f"t{n}": {"bases": [f"t{n + 1}"]} for n in range(99)}, "more than 64 types"),
        ({"a": {"quota": {"hard": {"memory": "2 GB"}}}}, "quota.hard: memory: '2 GB' is not a quantity"),
        ({"a": {"templates": [{"kind": "ConfigMap"}]}}, r"templates\[0\]: apiVersion is missing"),
        ({"a": {"templates": [config_map("x", v="${workspace.owner}")]}}, r"no \$\{workspace.owner\}"),
        ({"a": {"templates": [config_map("x"), config_map("x")]}}, r"templates\[1\]: an earlier one"),
        ({"a": {"additionalWorkspaceLabels": {"a b": "c"}}}, "not a valid label"),
        ({"a": {"shardSelector": {"matchLabels": {"a b": "c"}}}}, "shardSelector"),
    ],
)
def test_a_bad_type_is_refused_by_name(specs, message):
    with pytest.raises(Terminal, match=message):
        blueprint(**specs)


def test_a_template_is_filled_in_and_forced_into_the_namespace():
    template = config_map("${workspace.name}-x", at="${workspace.namespace}@${ workspace.shard }", script="${HOME}")
    template["metadata"] |= {"namespace": "kube-system", "uid": "exported", "labels": {"a": "b"}}
    made = templates.render(template, name="w", namespace="n", shard='s": [\\1')
    assert made["metadata"] == {"name": "w-x", "namespace": "n", "labels": {"a": "b"}}
    assert made["data"] == {"at": 'n@s": [\\1', "script": "${HOME}"}


def test_each_shard_that_does_not_fit_gets_its_reason():
    good = {"region": "eu", "tier": "gold"}
    shards = [
        shard("a", {"tier": "gold"}),
        shard("b", {"region": "eu"}),
        shard("c", good, unschedulable=True),
        shard("d", good, ready=False),
        shard("e", good, reachable=False),
        shard("f", good, maxWorkspaces=3),
        shard("g", good, metadata={"deletionTimestamp": CREATED}),
    ]
    wanted = workspace(location={"selector": {"matchLabels": {"region": "eu"}}})
    with pytest.raises(Terminal) as refusal:
        choose(wanted, blueprint(a={"shardSelector": {"matchLabels": {"tier": "gold"}}}), shards, Counter(f=3))
    assert str(refusal.value).removeprefix("no shard fits: ").split("; ") == [
        "a does not match the selector region=eu",
        "b does not match the type's shardSelector tier=gold",
        "c is unschedulable",
        "d is not Ready (Why)",
        "e is not Reachable (Why)",
        "f is at its limit of 3",
        "g is being deleted",
    ]


@pytest.mark.parametrize(
    ("allowed", "fits"), [(["team-a"], True), ([" Team-* "], True), (["team"], False), ([], False)]
)
def test_a_type_serves_only_its_allowed_namespaces(allowed, fits):
    assert blueprint(a={"allowedNamespaces": allowed}).allows("team-a") == fits


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.integers(0, 35))
def test_placing_many_fills_evenly_and_never_past_a_limit(limits, count):
    shards, load = [shard(f"s{n}", maxWorkspaces=limit) for n, limit in enumerate(limits)], Counter()
    made = blueprint(a={})
    for number in range(min(count, sum(limits))):
        load[choose(workspace(str(number)), made, shards, load).name] += 1
    for each in shards:
        assert load[each.name] <= each.spec.max_workspaces
        assert load[each.name] == each.spec.max_workspaces or load[each.name] >= max(load.values(), default=0) - 1


def test_ties_are_spread_and_do_not_depend_on_the_order_of_shards():
    shards, made = [shard("a"), shard("b")], blueprint(a={})
    choices = [[choose(workspace(str(n)), made, s, Counter()).name for n in range(20)] for s in (shards, shards[::-1])]
    assert choices[0] == choices[1]
    assert set(choices[0]) == {"a", "b"}


DONE = {"shard": "s", "provisioned": True, "kubeconfigSecretRef": {"name": "k"}}
DELETED = {"deletionTimestamp": CREATED, "finalizers": [names.FINALIZER]}


@pytest.mark.parametrize(
    ("status", "metadata", "fault", "phase"),
    [
        ({}, {}, "Unschedulable", "Scheduling"),
        ({"shard": "s"}, {}, "TemplateFailed", "Initializing"),
        ({"shard": "s", "provisioned": True, "initializers": ["x"], "phase": "Unavailable"}, {}, None, "Initializing"),
        ({"shard": "s"}, {}, "ShardUnavailable", "Unavailable"),
        (DONE, {}, None, "Ready"),
        (DONE, {}, "TemplateFailed", "Unavailable"),
        (DONE | {"terminators": ["x"]}, DELETED, None, "Terminating"),
        (DONE, DELETED | {"finalizers": ["example.com/other"]}, None, "Terminating"),
        (DONE, DELETED, "ShardUnavailable", "Deleting"),
    ],
)
def test_the_phase_follows_from_the_facts(status, metadata, fault, phase):
    subject = workspace(status=status, metadata=metadata)
    assert phases.derive_phase(subject, subject.status, fault) == phase


def test_a_new_namespace_that_is_not_found_has_not_vanished_yet():
    start = parse_time(CREATED)
    reported = {"conditions": [condition("WorkspaceInitialized", False, "WorkspaceDisappeared")]}
    assert not phases.has_vanished(workspace(), start + timedelta(seconds=59))
    assert phases.has_vanished(workspace(), start + timedelta(seconds=60))
    assert phases.has_vanished(workspace(status=reported), start)


def test_renewal_is_at_two_thirds_of_what_was_granted_whatever_the_servers_clock_says():
    grant = {"metadata": {"creationTimestamp": CREATED}, "status": {"expirationTimestamp": "2030-01-01T01:00:00Z"}}
    ours = parse_time("2031-06-01T00:00:00Z")
    assert kubeconfigs.renewal(grant, ours) == ours + timedelta(minutes=40)
