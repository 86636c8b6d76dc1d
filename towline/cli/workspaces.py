"""`towline workspace`."""

from typing import Annotated

import typer

from towline import Client, Failure, Secret, condition_is_true, dig, find_condition, secret_text
from towline.cli.options import Kubeconfig, KubeContext, NamespaceOption, full_key, hub
from towline.tasks.workspaces import Shard, Workspace

workspace = typer.Typer(name="workspace", help="Work with Workspaces.", no_args_is_help=True, add_completion=False)

Name = Annotated[str, typer.Argument(help="The Workspace: name, or namespace/name.")]


def _find(client: Client, name: str, namespace: str | None) -> Workspace:
    key = full_key(client, Workspace.KIND, name, namespace)
    if found := client.get(Workspace, key):
        return found
    raise Failure(f"the Workspace {key} does not exist; name its namespace with -n")


@workspace.command("kubeconfig")
def print_kubeconfig(
    name: Name, namespace: NamespaceOption = None, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """Print a Workspace's kubeconfig. Its token expires, so ask again when it stops working."""
    client = hub(kubeconfig, context)
    found = _find(client, name, namespace)
    reference = found.status.kubeconfig_secret_ref
    if reference is None:
        why = dig(find_condition(found, "Ready"), "message") or "it has not been looked at; is Towline running?"
        raise Failure(f"the Workspace {found.key} has no kubeconfig yet: {why}")
    secret = client.get(Secret, f"{found.namespace}/{reference.name}")
    if not (text := secret and secret_text(secret, reference.key)):
        raise Failure(f"the Secret {reference.name} is missing or empty; see `towline explain ws {found.key}`")
    print(text, end="")


@workspace.command()
def abandon(
    name: Name, namespace: NamespaceOption = None, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """Let a deleted Workspace go although its shard is lost. Its namespace stays there."""
    client = hub(kubeconfig, context)
    found = _find(client, name, namespace)
    if not found.deleting:
        raise Failure(f"the Workspace {found.key} is not being deleted; delete it first")
    shard = client.get(Shard, found.status.shard) if found.status.shard else None
    if not found.status.shard or (shard and condition_is_true(shard, "Ready")):
        raise Failure(f"no lost shard holds up {found.key}; see `towline explain ws {found.key}`")
    client.patch(found, {"status": {"abandoned": True}}, subresource="status", guard=False)
    print(f"{found.key} is abandoned; the namespace {found.status.namespace} stays on {found.status.shard}")
