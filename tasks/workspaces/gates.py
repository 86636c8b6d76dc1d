"""Declares users' own tasks that clear an initializer or a terminator."""

from collections.abc import Callable
from functools import wraps

from towline import Client, Context, Object, Secret, Task, Watch, actor, dig
from towline.tasks.workspaces.api import Shard, Workspace
from towline.tasks.workspaces.names import FINALIZER
from towline.tasks.workspaces.shards import enter

Step = Callable[[Workspace, Client, Context], str | None]
"""Gets the Workspace, its shard's client and the context. It may run more than once; returning clears the entry."""


def initializer(task: str, workspace_type: str) -> Callable[[Step], Task]:
    """Runs once the namespace is fenced and filled, and before anyone has access to it."""
    return _gate(
        task, workspace_type, "initializers", lambda obj: not obj.deleting and dig(obj, "status", "provisioned")
    )


def terminator(task: str, workspace_type: str) -> Callable[[Step], Task]:
    """Runs when a workspace is deleted, before its content is."""
    return _gate(task, workspace_type, "terminators", lambda obj: obj.deleting and obj.finalizers == [FINALIZER])


def _gate(task: str, entry: str, field: str, is_time: Callable[[Object], object]) -> Callable[[Step], Task]:
    def due(obj: Object) -> list[str]:
        return [obj.key] if is_time(obj) and entry in dig(obj, "status", field, default=()) else []

    def declare(step: Step) -> Task:
        @wraps(step)
        def run(workspace: Workspace, ctx: Context) -> str:
            if not due(workspace.raw):
                return f"{entry} is not due"
            name = workspace.status.shard or ""
            result = step(workspace, enter(ctx, name, ctx.get(Shard, name)), ctx)
            ctx.patch(
                ctx.object,
                {"status": {field: [each for each in ctx.object["status"][field] if each != entry] or None}},
                subresource="status",
            )
            return result or f"cleared {entry}"

        # The conditions change when the shard comes back, which is the time to try again.
        watch = Watch(Workspace, to=due, when=lambda obj: dig(obj, "status", "conditions"))
        return actor(task, Workspace, watches=[watch], reads=[Shard], uses={Secret: "get"}, while_deleting=True)(run)

    return declare
