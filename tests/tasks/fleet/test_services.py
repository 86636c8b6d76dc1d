"""A Service's endpoints reach other clusters, by export and import or by a MultiClusterService.

Kubernetes refuses loopback addresses in an IPv4 slice, so the lab's members make no slices, and the tests write them.
"""

import pytest
import redis

from tests.tasks.fleet.shapes import manifest, on, policy, selecting
from towline import ApiError, EndpointSlice, Pod, Service, condition_is_true, dig, find_condition
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Work
from towline.tasks.fleet.api.services import MultiClusterService, ServiceExport, ServiceImport
from towline.testing import stays, wait_until

PORTS = [{"name": "redis", "port": 6379}]


def service(ns, name="cache"):
    return Service(name, ns, spec={"selector": {"app": name}, "ports": PORTS})


def shared(ns, providers=(), consumers=(), name="cache", **spec):
    sides = {"providerClusters": providers, "consumerClusters": consumers}
    named = {side: [{"name": each} for each in names] for side, names in sides.items()}
    return MultiClusterService.KIND(name, ns, spec={"types": ["CrossCluster"], **named, **spec})


def publish(fleet, member, ns, *addresses, name="cache-x", kind="IPv4"):
    """Write a slice in a member, as its EndpointSlice controller would."""
    endpoints = [{"addresses": [address], "conditions": {"ready": True}} for address in addresses]
    metadata = {"labels": {"kubernetes.io/service-name": "cache"}}
    written = EndpointSlice(name, ns, metadata=metadata, addressType=kind, endpoints=endpoints, ports=PORTS)
    return wait_until(lambda: fleet.members[member].apply(written), ignore=ApiError)


def listing(*addresses):
    return lambda found: [each["addresses"][0] for each in found["endpoints"] or ()] == list(addresses)


def slices(fleet, member, ns):
    return [each.name for each in fleet.members[member].list(EndpointSlice, ns)]


def slice_works(fleet, ns):
    works = fleet.hub.list(Work.KIND, "*")
    carried = [(work, work["spec"]["workload"]["manifests"][0]) for work in works]
    ours = ("EndpointSlice", "MultiClusterService")
    return [work for work, each in carried if each["kind"] in ours and each["metadata"]["namespace"] == ns]


def test_a_client_in_a_consumer_follows_its_slice_to_the_providers_redis(fleet, ns):
    mcs = fleet.apply(shared(ns, ["member1"], ["member2"]), cache := service(ns))
    fleet.copy(cache, "member1")
    assert fleet.copy(cache, "member2")["spec"]["ports"][0]["port"] == 6379

    for name in ("first", "second"):
        container = {"name": "redis", "image": "redis:8.8", "command": ["redis-server", "--protected-mode", "no"]}
        pod = Pod(name, ns, spec={"containers": [container]})
        wait_until(lambda pod=pod: fleet.members["member1"].create(pod), ignore=ApiError)
        address = fleet.copy(pod, "member1", lambda found: condition_is_true(found, "Ready"))["status"]["podIP"]
        publish(fleet, "member1", ns, address, kind="FQDN")
        arrived = fleet.copy(EndpointSlice("member1-cache-x", ns), "member2", listing(address))
        with redis.Redis(arrived["endpoints"][0]["addresses"][0], arrived["ports"][0]["port"]) as client:
            served_by = wait_until(lambda: client.info()["process_id"], ignore=redis.ConnectionError)
        assert served_by == fleet.clusters["member1"].container(ns, name).pid

    assert arrived.labels["kubernetes.io/service-name"] == "cache"
    assert arrived.labels["endpointslice.kubernetes.io/managed-by"] == "endpointslice-dispatch-controller.karmada.io"
    assert arrived.annotations["endpointslice.karmada.io/provision-cluster"] == "member1"
    assert slices(fleet, "member1", ns) == ["cache-x"]
    for kind in ("ServiceApplied", "EndpointSliceDispatched"):
        fleet.wait(lambda: fleet.get(mcs), lambda found, kind=kind: condition_is_true(found, kind))
    fleet.event(mcs, "SyncServiceSucceed", "member1, member2")
    fleet.event(mcs, "DispatchEndpointSliceSucceed", "member2")
    for name in ("first", "second"):
        fleet.delete(Pod(name, ns), "member1")


def test_slices_cross_both_ways_and_are_withdrawn_with_their_source_their_consumer_or_the_service(fleet, ns):
    cache = service(ns)
    fleet.apply(cache, policy("cache", ns, [selecting(cache)], on("member1")))
    fleet.applied(cache)
    mcs = fleet.apply(shared(ns, both := ["member1", "member2"], both))
    taken = fleet.wait(lambda: fleet.get(cache), lambda found: marks.CLAIMED_BY in found.labels)
    assert marks.POLICY.id not in taken.labels
    for number, member in enumerate(both, 1):
        publish(fleet, member, ns, f"10.{number}.0.1")
    extra = publish(fleet, "member1", ns, "10.1.0.2", name="cache-y")
    wait_until(lambda: slices(fleet, "member2", ns) == ["cache-x", "member1-cache-x", "member1-cache-y"])
    fleet.copy(EndpointSlice("member2-cache-x", ns), "member1", listing("10.2.0.1"))

    fleet.patch(cache, {"spec": {"sessionAffinity": "ClientIP"}})
    fleet.copy(cache, "member2", lambda copy: copy["spec"]["sessionAffinity"] == "ClientIP")
    publish(fleet, "member1", ns)
    fleet.copy(EndpointSlice("member1-cache-x", ns), "member2", listing())
    fleet.delete(extra, "member1")
    fleet.gone(EndpointSlice("member1-cache-y", ns), "member2")
    fleet.apply(shared(ns, both, ["member2"]))
    wait_until(lambda: slices(fleet, "member1", ns) == ["cache-x"])

    fleet.delete(mcs)
    fleet.gone(mcs)
    wait_until(lambda: not slice_works(fleet, ns))
    assert slices(fleet, "member1", ns) == slices(fleet, "member2", ns) == ["cache-x"]
    fleet.wait(lambda: fleet.get(cache), lambda found: marks.POLICY.id in found.labels)
    fleet.gone(cache, "member2")


def test_a_missing_service_and_unknown_clusters_are_named_and_change_nothing(fleet, ns):
    mcs, cache = fleet.apply(shared(ns, ["typo"], ["other-typo"])), service(ns)
    fleet.event(mcs, "SyncServiceFailed", f"the Service {ns}/cache does not exist")
    fleet.event(mcs, "ConfigurationRedundant", "other-typo, typo")
    fleet.apply(cache)
    fleet.event(mcs, "SyncServiceFailed", "none of its clusters has joined")
    applied = fleet.wait(lambda: find_condition(fleet.get(mcs), "ServiceApplied"), lambda c: "none of" in c["message"])
    assert (applied["status"], applied["reason"]) == ("False", "ServiceAppliedFailed")
    assert (fleet.binding(cache), fleet.get(cache).labels, slice_works(fleet, ns)) == (None, {}, [])

    fleet.apply(shared(ns, ["typo"], ["member2"]))
    fleet.copy(cache, "member2")
    publish(fleet, "member1", ns, "10.1.0.1")
    stays(lambda: not slice_works(fleet, ns) and not fleet.get(cache, "member1"), seconds=0.3)


def test_a_refused_dispatch_is_reported_and_retried(fleet, ns):
    mcs = fleet.apply(shared(ns, ["member1"], ["member2"]), service(ns))
    with fleet.refusing("^CREATE works karmada-es-member2/member1-cache-r-"):
        publish(fleet, "member1", ns, "10.1.0.1", name="cache-r")
        fleet.event(mcs, "DispatchEndpointSliceFailed", "cluster member2")
        failed = fleet.wait(lambda: find_condition(fleet.get(mcs), "EndpointSliceDispatched"))
        assert (failed["status"], failed["reason"]) == ("False", "EndpointSliceDispatchedFailed")
    fleet.copy(EndpointSlice("member1-cache-r", ns), "member2")


@pytest.mark.long
def test_the_slices_of_a_provider_that_is_not_ready_are_left_in_place(fleet, ns, third):
    provider, line = third
    mcs, arrived = (
        fleet.apply(shared(ns, [provider], ["member1"]), service(ns)),
        EndpointSlice(f"{provider}-cache-x", ns),
    )
    publish(fleet, provider, ns, "10.3.0.1")
    fleet.copy(arrived, "member1")
    line.cut()
    fleet.event(mcs, "SyncServiceFailed", f"not ready: {provider}")
    publish(fleet, provider, ns, "10.3.0.2")
    stays(lambda: listing("10.3.0.1")(fleet.get(arrived, "member1")))
    line.resume()
    fleet.copy(arrived, "member1", listing("10.3.0.2"))
    fleet.forget(provider)
    fleet.gone(arrived, "member1")


def test_an_exported_service_is_imported_as_a_derived_one(fleet, ns):
    cache, export = service(ns), ServiceExport.KIND("cache", ns)
    wanted = ServiceImport.KIND("cache", ns, spec={"type": "ClusterSetIP", "ports": PORTS})
    derived, imported = Service("derived-cache", ns), EndpointSlice("imported-member1-cache-x", ns)
    with fleet.refusing(f"^(CREATE|UPDATE) services {ns}/derived-"):
        fleet.apply(cache, export, wanted, policy("out", ns, [selecting(cache), selecting(export)], on("member1")))
        fleet.event(wanted, "SyncDerivedServiceFailed", "refused by the test")
    fleet.apply(policy("in", ns, [selecting(wanted)], on("member2")))
    publish(fleet, "member1", ns, "10.1.0.1")
    fleet.event(wanted, "SyncDerivedServiceSucceed", "derived-cache")

    spec = fleet.copy(derived, "member2")["spec"]
    assert (spec["type"], spec.get("selector"), spec["ports"][0]["port"]) == ("ClusterIP", None, 6379)
    labels = fleet.copy(imported, "member2", listing("10.1.0.1")).labels
    assert labels["kubernetes.io/service-name"] == "derived-cache"
    assert labels["endpointslice.kubernetes.io/managed-by"] == "endpointslice-controller.karmada.io"
    publish(fleet, "member1", ns, "10.1.0.2", "10.1.0.3")
    fleet.copy(imported, "member2", listing("10.1.0.2", "10.1.0.3"))

    address = fleet.get(derived)["spec"]["clusterIP"]
    fleet.patch(wanted, {"spec": {"ports": [{"name": "redis", "port": 7000}]}})
    fleet.copy(derived, "member2", lambda copy: [each["port"] for each in copy["spec"]["ports"]] == [7000])
    assert fleet.get(derived)["spec"]["clusterIP"] == address

    def users():
        collected = [work for work in slice_works(fleet, ns) if work.name.startswith("cache-x-")]
        return dig(collected, 0, "metadata", "labels", "endpointslice.karmada.io/managed-by")

    mcs = fleet.apply(shared(ns, ["member1"], ["member1"]))
    wait_until(lambda: users() == "MultiClusterService.ServiceExport")
    fleet.delete(export)
    fleet.gone(imported, "member2")
    assert users() == "MultiClusterService"
    fleet.delete(mcs)
    wait_until(lambda: users() is None)
    fleet.delete(wanted)
    fleet.gone(derived, "member2")
    assert slices(fleet, "member1", ns) == ["cache-x"]


def test_a_slice_that_a_policy_sent_to_the_provider_keeps_its_own_work(fleet, ns):
    labels, endpoints = {"kubernetes.io/service-name": "cache"}, [{"addresses": ["10.9.0.1"]}]
    own = manifest(
        "discovery.k8s.io/v1", "EndpointSlice", "db", ns, labels=labels, addressType="IPv4", endpoints=endpoints
    )
    fleet.apply(
        own, policy("db", ns, [selecting(own)], on("member1")), service(ns), shared(ns, ["member1"], ["member2"])
    )
    fleet.copy(EndpointSlice("member1-db", ns), "member2", listing("10.9.0.1"))
    assert "suspendDispatching" not in fleet.work(own, "member1")["spec"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"types": ["CrossCluster", "LoadBalancer"]}, "choose one type"),
        ({"ports": PORTS * 2}, "must be unique"),
        ({"ports": [{"port": 70000}]}, "65535"),
        ({"name": "1st"}, "starting with a letter"),
    ],
)
def test_an_invalid_multi_cluster_service_is_refused(fleet, more, message):
    with pytest.raises(ApiError, match=message):
        fleet.apply(shared("default", **more))
