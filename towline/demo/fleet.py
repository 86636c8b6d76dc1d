"""The fleet: one hub, many clusters."""

from towline import Client, ConfigMap, Deployment, condition_is_true, connect, dig
from towline.demo.tour import Tour
from towline.tasks.fleet.api import Work

WORK = """
    apiVersion: work.karmada.io/v1alpha1
    kind: Work
    metadata: {name: greeting, namespace: karmada-es-member1}
    spec:
      workload:
        manifests:
          - apiVersion: v1
            kind: ConfigMap
            metadata: {name: greeting, namespace: default}
            data: {text: hello}
"""

WEIGHTED = """
    apiVersion: policy.karmada.io/v1alpha1
    kind: OverridePolicy
    metadata: {name: mirror}
    spec:
      resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
      overrideRules:
        - targetCluster: {clusterNames: [member2]}
          overriders:
            imageOverrider: [{component: Registry, operator: replace, value: mirror.example}]
    ---
    apiVersion: policy.karmada.io/v1alpha1
    kind: PropagationPolicy
    metadata: {name: web}
    spec:
      resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
      placement:
        replicaScheduling:
          weightPreference:
            staticWeightList:
              - {targetCluster: {clusterNames: [member1]}, weight: 2}
              - {targetCluster: {clusterNames: [member2]}, weight: 1}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 6
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          containers: [{name: web, image: registry.example/web:1}]
"""


def chapter(tour: Tour) -> None:
    """Fleet"""
    hub = connect(tour.cluster.kubeconfig)
    members = [connect(member.kubeconfig) for member in tour.lab.members[:2]]
    tour.step("Join two member clusters")
    for member in tour.lab.members[:2]:
        tour.towline("join", member.name, "--member-kubeconfig", member.kubeconfig, "--wait")
    tour.kubectl("get", "clusters")
    _deliver_a_work(tour, hub, members[0])
    _divide_a_deployment(tour, hub, members)


def _deliver_a_work(tour: Tour, hub: Client, member: Client) -> None:
    def text() -> object:
        return dig(member.get(ConfigMap, "default/greeting"), "data", "text")

    tour.step("Deliver a Work to member1")
    tour.apply(WORK)
    tour.wait("member1 has the ConfigMap", lambda: text() == "hello")
    edit = ("patch", "configmap", "greeting", "-p", '{"data": {"text": "edited"}}')
    tour.kubectl(*edit, cluster=tour.lab.members[0])
    tour.wait("SyncWork has undone that edit", lambda: text() == "hello")
    work = tour.wait(
        "the Work is Applied",
        lambda: (
            (found := hub.get(Work.KIND, "karmada-es-member1/greeting"))
            and (found if condition_is_true(found, "Applied") else None)
        ),
    )
    tour.events(work, "SyncSucceed")


def _divide_a_deployment(tour: Tour, hub: Client, members: list[Client]) -> None:
    def copies(*path: str | int) -> list[object]:
        return [dig(member.get(Deployment, "default/web"), "spec", *path) for member in members]

    tour.step("Divide a Deployment 2:1, with another registry in member2")
    tour.apply(WEIGHTED)
    tour.wait("member1 has 4 replicas and member2 has 2", lambda: copies("replicas") == [4, 2])
    images = ["registry.example/web:1", "mirror.example/web:1"]
    tour.wait("member2 pulls from the mirror", lambda: copies("template", "spec", "containers", 0, "image") == images)
    web = tour.wait(
        "the hub shows all 6 as ready",
        lambda: (
            (found := hub.get(Deployment, "default/web"))
            and (found if dig(found, "status", "readyReplicas") == 6 else None)
        ),
    )
    tour.kubectl("get", "deployment/web", "resourcebinding/web-deployment")
    tour.events(web, "ApplyPolicySucceed", "ScheduleBindingSucceed", "ApplyOverridePolicySucceed", "SyncSucceed")
