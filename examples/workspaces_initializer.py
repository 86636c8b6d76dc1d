"""An initializer and a terminator. Run them with `TOWLINE_INCLUDE=examples/workspaces_initializer.py`.

They serve the WorkspaceType `billed` of `workspaces.yaml`, and every type that extends it.
"""

from towline import Client, ConfigMap, Context
from towline.tasks.workspaces import Workspace, initializer, terminator


@initializer("OpenAccount", "billed")
def open_account(workspace: Workspace, shard: Client, ctx: Context) -> str:
    """Record who pays for a workspace, before anyone can enter it."""
    payer = workspace.labels.get("cost-centre", workspace.namespace)
    shard.apply(ConfigMap("account", workspace.status.namespace or "", data={"payer": payer}))
    return f"billed to {payer}"


@terminator("CloseAccount", "billed")
def close_account(workspace: Workspace, shard: Client, ctx: Context) -> str:
    """Read the account one last time, while the workspace's content is still there."""
    account = shard.get(ConfigMap, f"{workspace.status.namespace}/account")
    return f"closed the account of {account['data']['payer']}" if account else "it had no account"
