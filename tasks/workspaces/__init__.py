"""Workspaces: one small object gets a tenant a fenced namespace and a kubeconfig, on a suitable cluster."""

from towline.tasks.workspaces import explaining, orphans, placement, probe, sync  # noqa: F401 - they declare the tasks
from towline.tasks.workspaces.api import Shard, Workspace, WorkspaceType
from towline.tasks.workspaces.gates import initializer, terminator

__all__ = ["Shard", "Workspace", "WorkspaceType", "initializer", "terminator"]
