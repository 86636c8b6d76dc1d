"""Watches on other clusters and on kinds chosen at run time come and go, and a silent cluster stalls nothing."""

from tests.workers.probes import Site
from towline import ConfigMap, CustomResourceDefinition, Kind, NotServed
from towline.testing import Proxy, wait_until


def register(rig, name, cluster, url=None):
    spec = {"url": url or cluster.url, "token": cluster.token, "ca": cluster.ca_file.read_text()}
    return rig.hub.create(Site.KIND(f"{rig.namespace}-{name}", spec=spec))


def test_a_remote_cluster_is_watched_while_a_task_needs_it(rig, lab, members):
    site, name = register(rig, "near", lab.members[0]), f"far-{rig.namespace}"
    probe = rig.create(name, site=site.name, follows="v1 ConfigMap")
    rig.sees(name, "followed", "nothing")
    copy = members[0].create(ConfigMap(name, "default", metadata={"labels": {"probe": rig.namespace, "says": "hello"}}))
    rig.sees(name, "followed", "hello")
    members[0].delete(copy)
    rig.sees(name, "followed", "nothing")
    assert rig.watches()[f"site/{site.name} v1/configmaps * probe"] == "ready"
    rig.hub.delete(probe, guard=False)
    wait_until(lambda: not any(site.name in watch for watch in rig.watches()))
    rig.hub.delete(site)


def test_a_kind_that_is_installed_later_is_watched(rig):
    kind = Kind(f"{rig.namespace}.towline.dev/v1", "Late", "lates")
    rig.create("early", follows=f"{kind.api_version} Late")
    assert "does not serve Late" in rig.ready("early", "False")["message"]
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"kind": "Late", "plural": "lates"},
        "versions": [version],
    }
    definition = rig.hub.create(CustomResourceDefinition(kind.resource, spec=spec))
    rig.sees("early", "followed", "nothing")
    late = kind("early", rig.namespace, metadata={"labels": {"probe": rig.namespace, "says": "at-last"}})
    wait_until(lambda: rig.hub.create(late), ignore=(NotServed,))
    rig.sees("early", "followed", "at-last")
    rig.hub.delete(rig.get("early"), guard=False)
    rig.hub.delete(definition, guard=False)


def test_a_silent_cluster_cannot_hold_every_thread(lab, start_rig):
    rig = start_rig(worker_args=["--concurrency=6"])
    with Proxy(lab.members[0].url) as proxy:
        site = register(rig, "silent", lab.members[0], proxy.url)
        proxy.hang()
        for number in range(30):
            rig.create(f"stuck-{number}", site=site.name, follows="v1 ConfigMap")
        rig.create("free")
        rig.ready("free")
        wait_until(lambda: all(rig.runs(f"stuck-{number}", edge="end") for number in range(30)))
        # A call to the silent cluster takes seconds to give up. The rest were turned away rather than left to wait.
        pairs = [(rig.runs(f"stuck-{n}")[0], rig.runs(f"stuck-{n}", edge="end")[0]) for n in range(30)]
        assert sum(end["time"] - start["time"] > 4 for start, end in pairs) <= 5
        proxy.resume()
        for number in range(30):
            rig.sees(f"stuck-{number}", "followed", "nothing")
    rig.hub.delete(site)
