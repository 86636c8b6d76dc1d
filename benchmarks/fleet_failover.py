"""How fast an endpoint reaches a consumer and an evicted workload another member, and what idle members cost the hub.

The members run no controllers. `BENCH_MEMBERS` sets how many are idle; each is an API server of about 300 MiB.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.figures import RUNS, Figure, main, percentile
from benchmarks.fleet_rig import running_fleet, stopwatch
from towline import Client, Deployment, EndpointSlice, Service, dig, settings
from towline.lab import Lab
from towline.tasks.fleet.api import Cluster, PropagationPolicy
from towline.tasks.fleet.api.services import MultiClusterService, ServiceImport
from towline.tasks.fleet.scheduling.members import Member
from towline.testing import Stack, wait_until

MEMBERS = max(int(os.environ.get("BENCH_MEMBERS", "20")), 2)


def run(lab: Lab) -> list[Figure]:
    with ExitStack() as cleanup, running_fleet(lab, 2, audit=True) as rig:
        hub, stack, (first, second) = rig.hub, rig.stack, rig.members

        def join(number: int) -> None:
            cluster = lab.add_cluster(controllers="none")
            cleanup.callback(lab.remove_cluster, cluster)
            rig.register(f"member{number}", cluster, impersonator=True)

        for number, cluster in enumerate(rig.clusters, 1):
            rig.register(f"member{number}", cluster, impersonator=True)
        _wait_for_quiet(hub, stack)
        endpoints = list(_endpoint_times(hub, first, second))
        evictions = list(_eviction_times(hub, first, second))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(join, range(3, MEMBERS + 1)))
        _wait_for_quiet(hub, stack)
        seconds = 3 * settings().fleet_probe_seconds
        before, cpu = len(stack.user.writes()), rig.cpu()
        time.sleep(seconds)
        writes, busy = len(stack.user.writes()) - before, (rig.cpu() - cpu) / seconds

    typical, slowest, idle = percentile(endpoints, 0.5), max(evictions), f"Fleet, {MEMBERS} idle members"
    return [
        Figure(
            "Fleet, an endpoint change reaches a consumer, p50", typical, "ms", None, "", "at most 50", typical <= 50
        ),
        Figure("Fleet, an endpoint change reaches a consumer, p95", percentile(endpoints, 0.95), "ms"),
        Figure(
            "Fleet, from a taint to the new copy, slowest", slowest, "ms", None, "", "at most 1000", slowest <= 1000
        ),
        Figure(f"{idle}: hub writes in {seconds:g} s", writes, "writes", None, "", "none", writes == 0),
        Figure(f"{idle}: our CPU", busy * 100, "% of a core"),
    ]


def _wait_for_quiet(hub: Client, stack: Stack) -> None:
    """Until the members' statuses list the CRDs that they were given, and a few seconds pass without a write."""
    kind = ServiceImport.KIND
    wait_until(lambda: all(Member(each).serves(kind.api_version, kind.kind) for each in hub.list(Cluster.KIND)))
    for _ in range(20):
        before = len(stack.user.writes())
        time.sleep(3)
        if len(stack.user.writes()) == before:
            return


def _endpoint_times(hub: Client, provider: Client, consumer: Client) -> Iterator[float]:
    sides = {"providerClusters": [{"name": "member1"}], "consumerClusters": [{"name": "member2"}]}
    hub.create(Service("cache", "default", spec={"ports": [{"port": 6379}]}))
    hub.create(MultiClusterService.KIND("cache", "default", spec={"types": ["CrossCluster"], **sides}))
    elapsed = stopwatch(consumer, EndpointSlice, "default")
    metadata = {"labels": {"kubernetes.io/service-name": "cache"}}
    for number in range(1 + 30 * RUNS):
        endpoints, began = [{"addresses": [f"10.1.{number // 250}.{number % 250 + 1}"]}], time.monotonic()
        provider.apply(EndpointSlice("cache-x", "default", metadata=metadata, addressType="IPv4", endpoints=endpoints))
        taken = elapsed(
            began, lambda copy, sent=endpoints: dig(copy, "endpoints", 0, "addresses") == sent[0]["addresses"]
        )
        if number:  # The first one waits for the set-up.
            yield taken
        time.sleep(0.3)
    hub.delete(MultiClusterService.KIND("cache", "default"))
    hub.delete(Service("cache", "default"))  # Or it would take its turn among the evictions.


def _eviction_times(hub: Client, first: Client, second: Client) -> Iterator[float]:
    """A taint that is not tolerated is due at once, provided that the pace allows another eviction."""
    elapsed = stopwatch(second, Deployment, "default")
    groups = [{"affinityName": name, "clusterNames": [name]} for name in ("member1", "member2")]
    for name in (f"app-{number}" for number in range(2 * RUNS)):
        pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}}
        hub.create(Deployment(name, "default", spec={"selector": {"matchLabels": {"app": name}}, "template": pod}))
        selectors = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]
        spec = {"resourceSelectors": selectors, "placement": {"clusterAffinities": groups}}
        hub.create(PropagationPolicy.KIND(name, "default", spec=spec))
        wait_until(lambda name=name: first.get(Deployment, f"default/{name}"))
        time.sleep(1 / settings().fleet_evictions_per_second + 0.5)
        began = time.monotonic()
        hub.patch(Cluster.KIND("member1"), {"spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}})
        yield elapsed(began, lambda copy, name=name: copy.name == name)
        hub.patch(Cluster.KIND("member1"), {"spec": {"taints": None}})
        hub.delete(Deployment(name, "default"))


if __name__ == "__main__":
    main(run)
