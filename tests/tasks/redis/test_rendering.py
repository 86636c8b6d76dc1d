"""What the spec turns into: settings, ACL rules, and the pod template."""

from datetime import timedelta

import pytest

from towline import Service, now
from towline.tasks.redis import RedisCluster, accounts, exposure, settings
from towline.tasks.redis.manifests import manifests
from towline.tasks.redis.pod import RESTARTED_AT, merge_annotations, template

EARLY, LATE = "2026-01-01T12:00:00Z", "2026-01-01T11:30:00-01:00"


def cluster(**spec):
    return RedisCluster.parse(RedisCluster.KIND("cache", "default", spec=spec))


@pytest.mark.parametrize(
    ("value", "text"),
    [(True, "yes"), ("False", "no"), (" YES\r\n", "yes"), (10, "10"), (1e3, "1000"), ('""', ""), ("Ex", "Ex")],
)
def test_values_are_taken_as_people_type_them(value, text):
    assert settings.requested({" Some-Name ": value}) == ({"some-name": text}, {})


@pytest.mark.parametrize(
    "config",
    [
        *(
            {name: "x"}
            for name in ("Dir", "user", "include", "primaryauth", "cluster-announce-ip", "tls-key-file", "*")
        ),
        {"hz": "1\rport 1"},
        {"hz": None},
        {"hz": "9" * 5000},
        {"hz": 1, "HZ": 2},
        {"appendonly": "always"},
    ],
)
def test_a_bad_setting_is_never_tried(config):
    tried, refused = settings.requested(config)
    assert (tried, len(refused)) == ({}, 1)


def test_units_do_not_matter_in_a_comparison():
    assert settings.same("pubsub 32MB 8mb 60", "pubsub 33554432 8388608 60")
    assert not settings.same("1g", "1gb")


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("+get ~* >secret", "passwords go in passwordSecrets"),
        ("+get ~* NOPASS", "passwords go in passwordSecrets"),
        ("~*", "allows no command"),
        ("+get", "allows no key"),
        ("+get ~* (+set ~a", "does not close"),
    ],
)
def test_bad_acl_rules_are_explained(rules, message):
    with pytest.raises(ValueError, match=message):
        accounts.user_rules(rules)


def test_no_user_gets_the_acl_command_even_through_a_selector():
    rules = accounts.user_rules("\ufeff+@all\r\n~a:* ( +@all ~b:* )")
    assert rules[:4] == ("+@all", "~a:*", "(+@all ~b:* -acl)", "-acl")
    assert "+cluster|shards" in rules
    assert not any("keysinslot" in rule for rule in rules)


def test_an_old_password_works_for_the_grace_period_and_no_longer():
    start = now()

    def step(before, password, seconds):
        return accounts.built_in(before, password, "exporter", 60, start + timedelta(seconds=seconds))

    changed = step(step(accounts.Accounts(), "old", 0), "new", 10)
    assert set(step(changed, None, 60).users["default"].hashes) == {accounts.sha256("old"), accounts.sha256("new")}
    assert step(changed, "new", 71).users["default"].hashes == (accounts.sha256("new"),)
    assert not step(step(changed, "old", 20), "old", 999).retiring


@pytest.mark.parametrize(
    ("desired", "live", "merged"),
    [(EARLY, LATE, LATE), (LATE, EARLY, LATE), ("soon", EARLY, EARLY), (LATE, "once", "once")],
)
def test_the_later_restart_wins_and_our_other_annotations_follow_the_spec(desired, live, merged):
    result = merge_annotations({RESTARTED_AT: desired, "ours": "new"}, {RESTARTED_AT: live, "ours": "old"})
    assert result == {RESTARTED_AT: merged, "ours": "new"}


def test_pods_are_restricted_and_spread_over_hosts_and_zones():
    pod = template(cluster(exporter={}, env=[{"name": "PORT", "value": "1"}]), 0, {})["spec"]
    assert (pod["automountServiceAccountToken"], pod["securityContext"]["runAsNonRoot"]) == (False, True)
    assert [each["securityContext"]["readOnlyRootFilesystem"] for each in pod["containers"]] == [True, True]
    assert [each["value"] for each in pod["containers"][0]["env"] if each["name"] == "PORT"] == ["6379"]
    terms = pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert {term["podAffinityTerm"]["topologyKey"].split("/")[1] for term in terms} == {"hostname", "zone"}


def test_a_pod_keeps_its_node_port_when_others_come():
    live = {"cache-shard-1-0": Service("cache-shard-1-0", spec={"ports": [{"nodePort": 30001}]})}
    made = manifests(cluster(expose={"type": "NodePort", "nodePorts": [30001, 30002]}), {}, live, None)
    ports = {each.name: each["spec"]["ports"][0].get("nodePort") for each in made if each.kind == "Service"}
    assert {name: port for name, port in ports.items() if port} == {"cache-shard-1-0": 30001, "cache-shard-0-0": 30002}


def test_a_load_balancers_host_name_is_announced_to_clients_only():
    exposed = cluster(expose={"type": "LoadBalancer"})
    status = {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}
    address = exposure.service_address(exposed, Service("pod", spec={"type": "LoadBalancer"}, status=status), "")
    announced = exposure.announcement(exposed, address, "10.0.0.1")
    assert (announced["cluster-announce-hostname"], announced["cluster-announce-ip"]) == ("lb.example.com", "10.0.0.1")
