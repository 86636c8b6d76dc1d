"""The tour's chapter on Workspaces."""

from towline import condition_is_true, connect
from towline.demo.tour import Tour
from towline.lab import LabError
from towline.lab.credentials import write_private
from towline.tasks.workspaces import Shard, Workspace

_SHARD = """
    apiVersion: tenancy.towline.dev/v1alpha1
    kind: Shard
    metadata: {{name: {name}, labels: {{region: {region}}}}}
    spec: {{kubeconfigSecretRef: {{name: shard-{name}}}, maxWorkspaces: 100}}
"""
_TYPE = """
    apiVersion: tenancy.towline.dev/v1alpha1
    kind: WorkspaceType
    metadata: {name: default}
    spec:
      quota: {hard: {pods: 10}}
"""
_WORKSPACE = """
    apiVersion: tenancy.towline.dev/v1alpha1
    kind: Workspace
    metadata: {name: checkout}
    spec:
      location: {selector: {matchLabels: {region: eu}}}
"""


def chapter(tour: Tour) -> None:
    """Workspaces: a fenced namespace on a suitable cluster"""
    hub = connect(tour.cluster.kubeconfig)
    members = dict(zip(("us", "eu"), tour.lab.members, strict=False))
    tour.step("An administrator registers two shards and a type")
    for member in members.values():
        source = f"--from-file=kubeconfig={member.kubeconfig}"
        tour.cluster.kubectl("create", "secret", "generic", f"shard-{member.name}", source)
    shards = [_SHARD.format(name=member.name, region=region) for region, member in members.items()]
    tour.apply("    ---".join([*shards, _TYPE]))
    tour.wait("both shards are Ready", lambda: all(condition_is_true(each, "Ready") for each in hub.list(Shard)))

    tour.step("A developer asks for a workspace in Europe")
    tour.apply(_WORKSPACE)

    def ready() -> Workspace | None:
        found = hub.get(Workspace, "default/checkout")
        return found if found and condition_is_true(found, "Ready") else None

    workspace = tour.wait("it is Ready", ready)
    tour.kubectl("get", "workspaces")
    tour.check("it is on the shard in Europe", workspace.status.shard == members["eu"].name)
    tour.events(workspace.raw, "Initializing", "Ready")

    tour.step("Its kubeconfig works inside the fence, and nowhere else")
    tour.say("$ towline workspace kubeconfig checkout > checkout.kubeconfig", "cyan")
    text = tour.stack.towline("workspace", "kubeconfig", "checkout").stdout
    as_tenant = ("--kubeconfig", write_private(tour.lab.directory / "checkout.kubeconfig", text))
    tour.kubectl(*as_tenant, "create", "configmap", "hello")
    for attempt, command, refusal in (
        ("reading another namespace", "get secrets -n kube-system", "cannot list"),
        ("removing the quota", "delete quota workspace", "cannot delete"),
        ("a privileged pod", "run root --image=nginx --privileged", "violates PodSecurity"),
    ):
        try:
            answer = tour.kubectl(*as_tenant, *command.split())
        except LabError as error:
            answer = str(error)
        tour.check(f"{attempt} is refused", refusal in answer)
