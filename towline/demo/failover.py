"""Failover. It goes on from the fleet's chapter, which leaves the Deployment `web` divided 4:2."""

from towline import Deployment, connect, dig
from towline.demo.tour import Tour

REBALANCER = """
    apiVersion: apps.karmada.io/v1alpha1
    kind: WorkloadRebalancer
    metadata: {name: web}
    spec:
      workloads: [{apiVersion: apps/v1, kind: Deployment, namespace: default, name: web}]
"""


def chapter(tour: Tour) -> None:
    """Failover"""
    members = [connect(member.kubeconfig) for member in tour.lab.members[:2]]

    def copies(*path: str) -> list[object]:
        return [dig(member.get(Deployment, "default/web"), *path) for member in members]

    def set_taints(taints: str) -> None:
        patch = f'{{"spec": {{"taints": {taints}}}}}'
        tour.kubectl("patch", "clusters.cluster.karmada.io", "member2", "--type=merge", "-p", patch)

    tour.step("Take member2 out of service")
    set_taints('[{"key": "maintenance", "effect": "NoExecute"}]')
    tour.wait("member1 is given all 6 replicas", lambda: copies("spec", "replicas")[0] == 6)
    tour.wait("the copy in member2 is gone", lambda: copies("spec", "replicas")[1] is None)
    tour.check("all 6 were available in member1 by then", copies("status", "availableReplicas")[0] == 6)
    tour.events(Deployment("web", "default"), "EvictWorkloadFromClusterSucceed")

    tour.step("Bring member2 back, and rebalance")
    set_taints("[]")
    tour.apply(REBALANCER)
    tour.wait("the replicas are divided 4:2 again", lambda: copies("spec", "replicas") == [4, 2])
