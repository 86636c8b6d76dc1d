"""The task for Jobs that neither a Plan nor Kubernetes will clear away, as older controllers left them."""

from towline import Context, Job, Object, Outcome, controller, join_key, now, parse_time
from towline.tasks.plans import names
from towline.tasks.plans.api import Plan
from towline.tasks.plans.outcomes import ended_at, ending
from towline.tasks.plans.settings import plan_settings


def _own_ttl(job: Object) -> int | None:
    """The seconds that a finished Job is kept, if only its annotation says so."""
    text = job.annotations.get(names.TTL, "").strip()
    usable = text.isdecimal() and len(text) < 10 and "ttlSecondsAfterFinished" not in job["spec"]
    return int(text) if usable and ending(job) else None


@controller(
    "SweepUpgradeJob",
    Job,
    namespace=plan_settings().controller_namespace,
    labels={names.CONTROLLER: plan_settings().controller_name},
    when=lambda job: [job.labels, _own_ttl(job)],
    uses={Job: "delete"},
    patience=5,
    succeeded=None,
)
def sweep_job(job: Object, ctx: Context) -> Outcome:
    """Delete an upgrade Job that has lost its Plan or its labels, or has outlived the TTL in its annotation."""
    if missing := [key for key in (names.PLAN, names.VERSION, names.NODE) if not job.labels.get(key)]:
        ctx.delete(job)
        return Outcome(f"deleted, as it lacks the label {missing[0]}")
    key = join_key(job.namespace, job.labels[names.PLAN])
    if not ctx.depend_on(Plan.KIND, key) and not ctx.get(Plan.KIND, key, live=True):
        ctx.delete(job)
        return Outcome("deleted, as its Plan is gone")
    if (ttl := _own_ttl(job)) is None:
        return Outcome()
    if (left := ttl - (now() - parse_time(ended_at(job))).total_seconds()) > 0:
        return Outcome(requeue_after=left)
    ctx.delete(job)
    return Outcome("deleted, as its TTL has passed")
