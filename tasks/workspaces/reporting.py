"""One pass over a Workspace: the status that it gathers, and how that is shown in labels, conditions and Events."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from towline import Context, Failure, dig, find_condition, format_duration, now, settings
from towline.tasks.workspaces.api import Shard, Workspace
from towline.tasks.workspaces.phases import derive_phase, mirrored


class Pass:
    def __init__(self, ctx: Context, workspace: Workspace) -> None:
        self.ctx, self.workspace = ctx, workspace
        self.status = workspace.status
        self.shard = ctx.get(Shard, self.status.shard) if self.status.shard else None

    def note(self, **changes: object) -> None:
        self.status = self.status.but(**changes)

    def return_at(self, moment: datetime) -> None:
        """Unlike an outcome's delay, this also holds if the pass fails."""
        self.ctx.enqueue(self.ctx.task, after=max((moment - now()).total_seconds(), 0.01))

    def awaiting(self, entries: Sequence[str], since: datetime, event: str) -> str:
        """The message for a wait on initializers or terminators. Once they are overdue, it is also a Warning."""
        patience = settings().workspaces_overdue_seconds
        text = f"waiting for {', '.join(entries)}"
        if (left := patience - (now() - since).total_seconds()) > 0:
            self.ctx.enqueue(self.ctx.task, after=left)
            return text
        text += f", overdue after {format_duration(patience)}; check that the controller of each is running"
        if text != dig(find_condition(self.workspace, "Ready"), "message"):
            self.ctx.event(event, text, warning=True)
        return text

    def ready(self, text: str) -> None:
        self.ctx.set_condition("Ready", True, "Ready")
        self._publish(None, text)

    def waiting(self, conditions: Iterable[str], reason: str, text: str) -> None:
        for each in (*conditions, "Ready"):
            self.ctx.set_condition(each, False, reason, text, severity="Info")
        self._publish(None, text)

    def failed(self, conditions: Iterable[str], fault: Failure) -> None:
        reason = fault.reason or "Error"
        for each in (*conditions, "Ready"):
            self.ctx.set_condition(each, False, reason, str(fault), severity="Error")
        self._publish(reason, str(fault))

    def _publish(self, fault: str | None, text: str) -> None:
        ctx, before = self.ctx, dig(self.ctx.object, "status", "phase")
        self.note(phase=(phase := derive_phase(self.workspace, self.status, fault)))
        ctx.update(ctx.object, mirrored(ctx.object, self.status, self.shard))
        ctx.save_status(self.status.but(conditions=[]))
        if phase != before:
            ctx.event(phase, text, warning=phase == "Unavailable")
