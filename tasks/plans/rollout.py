"""Decides a rollout's next step: which nodes hold a slot, and what happens to their Jobs. Pure.

A node holds a slot from before its Job is made until it is labelled as done. The slots are in the Plan's status, which
is written, guarded by its resourceVersion, before any Job starts. That is what keeps the Jobs within `concurrency`,
whatever becomes of workers and the broker.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from towline import Object, parse_time, timestamp
from towline.tasks.plans import names
from towline.tasks.plans.api import Progress, Slot
from towline.tasks.plans.holds import hold_on_jobs, hold_on_slots
from towline.tasks.plans.job import essence, render
from towline.tasks.plans.nodes import in_turn, is_ready, is_windows, opted_out, outstanding, selected
from towline.tasks.plans.outcomes import ended_at, ending, is_paused
from towline.tasks.plans.settings import PREFIX
from towline.tasks.plans.snapshot import Snapshot
from towline.tasks.plans.target import Finding
from towline.tasks.plans.validation import post_complete_delay

MAX_SLOTS = 1000
"""More would not fit into a status."""
_DRAIN_CHECK_SECONDS = 5
_MESSAGE_LENGTH = 600


@dataclass
class Step:
    """What to do, in this order. Nodes are given by name."""

    adopt: dict[str, Object] = field(default_factory=dict)
    """Jobs that were started without a slot of ours, whose cordon may have to be claimed."""
    delete: list[Object] = field(default_factory=list)
    finish: list[Slot] = field(default_factory=list)
    """Nodes to label as done."""
    slots: dict[str, Slot] = field(default_factory=dict)
    """To store before any Job starts."""
    start: dict[str, Object] = field(default_factory=dict)
    """New Jobs, and paused ones."""
    stopping: set[str] = field(default_factory=set)
    """Nodes without a slot where a deleted Job's pod may still run."""
    waiting: list[Object] = field(default_factory=list)
    """The nodes that have yet to get a slot."""
    granted: bool = False
    """Whether a node got a new slot."""
    hold: Finding | None = None
    progress: Progress | None = None
    timers: list[float] = field(default_factory=list)
    """Seconds until something will be due."""

    def needs_cordon(self, node: str) -> bool:
        return node in self.stopping or (node in self.slots and self.slots[node].phase != "Succeeded")


def decide(snapshot: Snapshot) -> Step:
    if not snapshot.target.hash:
        return Step()
    return Rollout(snapshot).decide()


class Rollout:
    def __init__(self, snapshot: Snapshot) -> None:
        self.seen, self.plan, self.target = snapshot, snapshot.plan, snapshot.target
        self.step = Step(timers=[_DRAIN_CHECK_SECONDS] * snapshot.draining)
        self.label = names.hash_label(self.plan.name)
        self.nodes = {node.name: node for node in snapshot.nodes}
        if self.target.usable:
            self.step.hold = hold_on_jobs(self.plan, self.target.version, snapshot.plans, snapshot.nodes)
        self.may_start = self.target.usable and not self.step.hold
        by_label = {names.shortened(name): name for name in self.nodes}
        self.jobs: defaultdict[str, list[Object]] = defaultdict(list)
        """By node; under the empty name if that is gone."""
        for job in snapshot.jobs:
            self.jobs[by_label.get(job.labels.get(names.NODE, ""), "")].append(job)

    def decide(self) -> Step:
        step, held = self.step, self._held()
        try:
            chosen, judged = selected(self.plan, self.nodes.values()), True
        except ValueError:
            # A typing error in the selector must not cost a node its running Job.
            chosen, judged = [node for name, node in self.nodes.items() if name in held or name in self.jobs], False
        due = {node.name: node for node in outstanding(self.plan, self.target.hash, chosen)}
        for name, slot in held.items():
            self._advance(slot, name in due)
        taken = {*step.slots, *(slot.name for slot in step.finish)}
        step.waiting = [node for name, node in due.items() if name not in taken]
        self._grant()
        self._clear_away()
        if judged:
            disabled = opted_out(self.plan, chosen)
            step.progress = Progress(
                total=len(chosen),
                done=len(chosen) - disabled - len(due) + sum(slot.name in due for slot in step.finish),
                waiting=len(step.waiting),
                failed=sum(slot.phase == "Failed" for slot in step.slots.values()),
                disabled=disabled,
            )
        return step

    def job_for(self, node: Object) -> Object:
        has_twin = any(self._alike[trait] > 1 for trait in _traits(node))
        return render(self.plan, self.target, node, self.seen.settings, has_twin=has_twin)

    @cached_property
    def _alike(self) -> Counter[tuple[str, str]]:
        return Counter(trait for node in self.seen.nodes for trait in _traits(node))

    def _held(self) -> dict[str, Slot]:
        """The stored slots, and those that system-upgrade-controller gave, which it knew only by hostname."""
        status = self.plan.status
        held = {slot.name: slot for slot in status.nodes if slot.name in self.nodes}
        inherited = set(status.applying) - {slot.hostname for slot in status.nodes}
        # Of two nodes with one hostname, the one with a Job has the slot.
        for node in sorted(self.seen.nodes, key=lambda node: node.name not in self.jobs) if inherited else ():
            if (hostname := node.labels.get(names.HOSTNAME)) in inherited:
                inherited.remove(hostname)
                held[node.name] = self._adopted(node)
        return held

    def _new_slot(self, node: Object) -> Slot:
        return Slot(name=node.name, hostname=node.labels.get(names.HOSTNAME, node.name), hash=self.target.hash)

    def _adopted(self, node: Object) -> Slot:
        if jobs := [job for job in self.jobs.get(node.name, ()) if not is_paused(job)]:
            self.step.adopt[node.name] = max(jobs, key=lambda job: job["metadata"]["creationTimestamp"])
        return self._new_slot(node)

    def _current_job(self, node: str) -> Object | None:
        wanted = (job for job in self.jobs.get(node, ()) if job.labels.get(self.label) == self.target.hash)
        return next((job for job in wanted if not job.deleting and job not in self.step.delete), None)

    def _advance(self, slot: Slot, is_due: bool) -> None:
        """Moves a slot on, and keeps it unless its node is done or no longer wanted."""
        node = self.nodes[slot.name]
        if node.labels.get(self.label) in (self.target.hash, names.DISABLED):
            return
        if slot.hash != self.target.hash:
            slot = self._fresh(node)
        if slot.phase == "Running" and (job := self._current_job(node.name)):
            slot = self._observed(slot, node, job)
        if slot.phase == "Succeeded":
            # Even if it is no longer selected: the upgrade itself may have changed its labels.
            self._settle(slot, node)
        elif is_due:
            if slot.phase == "Failed" and self._should_retry(slot, node):
                slot = self._fresh(node).but(attempt=slot.attempt + 1)
            self.step.slots[slot.name] = self._started(slot, node) if slot.phase == "Running" else slot

    def _fresh(self, node: Object) -> Slot:
        """A Job that finished in an earlier turn says nothing about this one, and has the name that it needs."""
        if (job := self._current_job(node.name)) and ending(job):
            self.step.delete.append(job)
        return self._new_slot(node)

    def _observed(self, slot: Slot, node: Object, job: Object) -> Slot:
        stall = self.seen.stalls.get(job.uid, slot.message if slot.job == job.name else "") or None
        slot = slot.but(job=job.name, message=stall and stall[:_MESSAGE_LENGTH])
        if slot.job_digest is None and self.target.usable:
            slot = slot.but(job_digest=essence(self.job_for(node)))
        if (end := ending(job)) is None:
            return slot
        if end["type"] == "Complete":
            return slot.but(phase="Succeeded", finished_at=ended_at(job))
        reason = end.get("reason") or "Failed"
        causes = ": ".join(filter(None, [reason, end.get("message")])) + (f" ({stall})" if stall else "")
        message = f"the Job {job.name} failed on {node.name}: {causes}"[:_MESSAGE_LENGTH]
        return slot.but(phase="Failed", finished_at=ended_at(job), reason=reason, message=message)

    def _seconds_until(self, slot: Slot, pause: float) -> float:
        """Until `pause` has passed since the slot's Job ended; with a timer for it."""
        left = parse_time(slot.finished_at or timestamp(self.seen.now)).timestamp() + pause - self.seen.now.timestamp()
        if pause and left > 0:
            self.step.timers.append(left)
            return left
        return 0

    def _settle(self, slot: Slot, node: Object) -> None:
        if not self.target.validated.status:
            waits = "the Plan to be valid"
        elif self._seconds_until(slot, post_complete_delay(self.plan.spec)):
            waits = f"postCompleteDelay ({self.plan.spec.post_complete_delay}) to pass"
        elif not is_ready(node):
            waits = "the node to be Ready"
        else:
            self.step.finish.append(slot)
            return
        self.step.slots[slot.name] = slot.but(message=f"waiting for {waits}")

    def _should_retry(self, slot: Slot, node: Object) -> bool:
        asked = self.plan.annotations.get(names.RETRY)
        if asked is not None and {"*", node.name} & {*(names.listed(asked) or "*")}:
            return True
        if not self.may_start:
            return False
        if slot.job_digest not in (None, essence(self.job_for(node))):
            return True
        pause = self.seen.settings.job_ttl_seconds_after_finish
        return retries_itself(slot, self.plan.spec.deadline_retries) and not self._seconds_until(slot, pause)

    def _started(self, slot: Slot, node: Object) -> Slot:
        job = self._current_job(node.name)
        if job and not is_paused(job):
            return slot
        if not self.may_start:
            return slot.but(message="its Job is held back")
        for other in self.jobs.get(node.name, ()):
            if other is not job and (other.deleting or not ending(other)):
                return slot.but(message=f"waiting for the earlier Job {other.name} to end")
        if self._lacks_image(node):
            return slot.but(message="its Job is held back")
        wanted = self.job_for(node)
        self.step.start[node.name] = job = job or wanted
        return slot.but(job=job.name, job_digest=essence(wanted), message=None)

    def _lacks_image(self, node: Object) -> bool:
        if lacks := is_windows(node) and not self.seen.settings.job_kubectl_image_windows:
            fault = f"{node.name} runs Windows; set {PREFIX}JOB_KUBECTL_IMAGE_WINDOWS"
            self.step.hold = Finding(False, "ValidationFailed", fault)
        return lacks

    def _grant(self) -> None:
        """Fills the free slots. A node that has a Job goes first, as that Job may have outrun its slot's record."""
        step, limit = self.step, min(self.plan.spec.concurrency, MAX_SLOTS)
        begun = {name: job for name in self.jobs if (job := self._current_job(name)) and not ending(job)}
        if step.waiting and self.may_start and not step.hold:
            step.hold = hold_on_slots(self.plan, self.target.hash, self.seen.now)
            if step.hold and self.plan.spec.window:
                step.timers.append(60 - self.seen.now.second)
        if len(step.slots) >= limit:
            return
        running = {name for name, job in begun.items() if not is_paused(job)}
        step.waiting = in_turn(self.plan, self.target.hash, step.waiting)
        step.waiting.sort(key=lambda node: (node.name not in running, node.name not in begun))
        busy = self._busy()
        for node in step.waiting:
            if len(step.slots) >= limit:
                break
            if node.name in running:
                self._advance(self._adopted(node), True)
            elif step.hold or not self.may_start or len({*step.slots, *busy, node.name}) > limit:
                break
            elif not self._lacks_image(node):
                step.slots[node.name] = self._started(self._fresh(node), node)
                step.granted = True
        step.waiting = [node for node in step.waiting if node.name not in step.slots]

    def _busy(self) -> set[str]:
        """The nodes where a pod may be running. On a dead node it could not be seen to end, so that does not count."""
        unfinished = (name for name, jobs in self.jobs.items() if any(not (ending(j) or is_paused(j)) for j in jobs))
        return {name for name in unfinished if name and is_ready(self.nodes[name])}

    def _clear_away(self) -> None:
        step = self.step
        for name, jobs in self.jobs.items():
            for job in jobs:
                outdated = job.labels.get(names.VERSION) != self.target.version
                superseded = is_paused(job) and job.labels.get(self.label) != self.target.hash
                out_of_turn = not ending(job) and (name not in step.slots or superseded)
                if (not name or outdated or out_of_turn) and not job.deleting and job not in step.delete:
                    step.delete.append(job)
        step.stopping = self._busy() - {*step.slots}


def retries_itself(slot: Slot, retries: int) -> bool:
    """A Job that failed by its exit code has had its own retries. One that ran out of time may only have waited."""
    return slot.reason == "DeadlineExceeded" and slot.attempt <= retries


def _traits(node: Object) -> list[tuple[str, str]]:
    return [("name", node.name.partition(".")[0]), ("hostname", node.labels.get(names.HOSTNAME, node.name))]
