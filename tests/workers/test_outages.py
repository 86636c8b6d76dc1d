"""Everything converges unaided after the broker, a watcher or the line to the API server fails."""

import pytest
import yaml

from tests.workers.probes import Probe
from towline import ConfigMap, Lease, dig
from towline.testing import Proxy, stays, wait_until

pytestmark = pytest.mark.xdist_group("outages")


def test_a_flushed_restarted_or_rolled_back_broker_is_rebuilt_without_a_write(start_rig):
    rig = start_rig()
    broker = rig.stack.broker
    theme = rig.hub.create(ConfigMap("theme", rig.namespace, data={"v": "first"}))
    rig.create("bystander", children={"kid": {"a": "b"}})
    rig.create("reader", configMaps=["theme"])
    rig.idle()
    with broker.client() as client:
        client.save()
    before = len(rig.stack.user.writes())
    for number, fault in enumerate([broker.flush, broker.restart]):
        runs = len(rig.runs("bystander"))
        fault()
        wait_until(lambda: len(rig.runs("bystander")) > runs, "the relist")  # noqa: B023
        theme = rig.hub.patch(theme, {"data": {"v": f"after-{number}"}})
        rig.sees("reader", "theme", f"after-{number}")
    broker.stop()
    rig.create("meanwhile")
    wait_until(lambda: "cannot use the broker" in rig.stack.watchers[0].output())
    broker.start()
    rig.ready("meanwhile")
    assert not [write for write in rig.stack.user.writes()[before:] if write.name in ("bystander", "kid")]


def test_a_standby_does_nothing_until_the_leader_is_killed(start_rig):
    rig = start_rig()
    leader = rig.stack.watchers[0]
    rig.idle()
    user = rig.stack.cluster.user(f"standby-{rig.namespace}")
    standby = rig.stack.start("watcher", env={"KUBECONFIG": str(user.kubeconfig)})
    wait_until(lambda: len(user.requests()) >= 2)
    assert {(request.verb, request.resource) for request in user.requests()} == {("get", "leases")}
    leader.kill()
    rig.create("orphan")
    rig.ready("orphan")
    (lease,) = [each for each in rig.hub.search(Lease) if each.name == f"{rig.stack.name}-watcher"]
    assert f"_{standby.pid}_" in lease["spec"]["holderIdentity"]
    assert lease["spec"]["leaseTransitions"] == 1


def test_a_silent_connection_is_replaced_and_an_outage_is_reported(lab, start_rig):
    with Proxy(lab.hub.url) as proxy:
        env = {"TOWLINE_WATCH_SILENCE": "3", "TOWLINE_REQUEST_TIMEOUT": "3"}
        rig = start_rig(kubeconfig=proxy.kubeconfig(lab.hub.kubeconfig), env=env)
        rig.idle()
        proxy.abandon()
        rig.create("unheard")
        rig.ready("unheard")
        proxy.cut()
        rig.create("offline")
        wait_until(
            lambda: "no connection" in (log := rig.stack.watchers[0].output()) or "Recv failure" in log or "TLS" in log
        )
        proxy.resume()
        rig.ready("offline")


def test_a_rotated_token_is_picked_up(lab, start_rig, tmp_path, namespace):
    old, new = (lab.hub.user(f"{age}-{namespace}") for age in ("old", "new"))
    config = yaml.safe_load(old.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": "token"}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    (tmp_path / "token").write_text(old.token + "\n")
    rig = start_rig(kubeconfig=tmp_path / "kubeconfig")
    rig.idle()
    (tmp_path / "token").write_text(new.token + "\r\n")
    _, _, home, account = old.name.split(":")
    lab.hub.kubectl("delete", "serviceaccount", "-n", home, account)

    def renewed():
        rig.idle()
        return new.writes()

    wait_until(renewed, "a write with the new token")


def test_lists_are_paged_and_expired_history_is_listed_again(start_rig, add_cluster, namespace):
    cluster = add_cluster(controllers="none")
    cluster.kubectl("create", "namespace", namespace)
    user = cluster.user("paged")
    with Proxy(cluster.url) as proxy:
        rig = start_rig(cluster=cluster, kubeconfig=proxy.kubeconfig(user.kubeconfig))
        doomed = rig.create("doomed")
        rig.create("reader", configMaps=["c519"])
        rig.idle()
        proxy.cut()
        for number in range(520):
            rig.hub.create(ConfigMap(f"c{number:03}", namespace, data={"found": "yes"}))
        rig.hub.delete(doomed, guard=False)
        rig.create("missed")
        # A restarted server has no history from before its start.
        cluster.restart_api()
        proxy.resume()
        rig.ready("missed")
        rig.sees("reader", "c519", "yes")
        wait_until(lambda: rig.runs("doomed", "ForgetProbe"))
        assert "history has expired" in rig.stack.watchers[0].output()
        wait_until(lambda: any("continue=" in request.uri for request in user.requests()))
        assert all("allowWatchBookmarks=true" in each.uri for each in user.requests() if each.verb == "watch")

        # A missing CRD stalls no other kind, and is watched once it is there.
        cluster.kubectl("delete", "crd", "helds.test.towline.dev")
        wait_until(lambda: "does not serve helds.test.towline.dev" in rig.stack.watchers[0].output())
        rig.idle()
        rig.stack.towline("install", env={"KUBECONFIG": str(cluster.kubeconfig)})
        wait_until(lambda: set(rig.watches().values()) == {"ready"})


def test_a_forbidden_namespace_stalls_no_other(lab, start_rig, namespace, module_namespace):
    user = lab.hub.user(
        f"narrow-{namespace}", [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]
    )
    lab.hub.kubectl(
        "create", "rolebinding", "all", "-n", namespace, "--clusterrole=cluster-admin", f"--user={user.name}"
    )
    rig = start_rig(kubeconfig=user.kubeconfig, namespaces=[module_namespace, namespace])
    barred = rig.hub.create(Probe.KIND("barred", module_namespace))
    rig.create("allowed", children={"kid": {"a": "b"}})
    rig.ready("allowed")
    stays(lambda: not dig(rig.hub.get(Probe.KIND, barred.key), "status"), seconds=0.3)
    assert f"{module_namespace}: probes.test.towline.dev is forbidden" in rig.stack.towline("status").stdout
