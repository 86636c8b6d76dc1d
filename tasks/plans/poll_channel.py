"""The task that asks a Plan's channel. It has a lease of its own, so a slow channel never holds up a rollout."""

from typing import Any

from towline import Context, Namespace, Object, Terminal, Watch, actor, dig, now, parse_time
from towline.tasks.plans.api import Plan
from towline.tasks.plans.channel import followed_channel, poll
from towline.tasks.plans.settings import plan_settings

TICK_SECONDS = 30
"""How often beat has each Plan checked for a poll that is due, and a failed poll is repeated."""


def _source(plan: Object) -> Any:
    return [dig(plan, "spec", "channel"), dig(plan, "spec", "version"), dig(plan, "status", "channel") is None]


@actor(
    "PollChannel",
    Plan,
    namespace=plan_settings().controller_namespace,
    watches=[Watch(Plan, namespace=plan_settings().controller_namespace, when=_source)],
    uses={Namespace: "get"},
    every=TICK_SECONDS,
    lease="PollChannel",
    succeeded=None,
    failed=None,
)
def poll_channel(plan: Plan, ctx: Context) -> str:
    """Ask a Plan's channel for the latest version, if the polling interval has passed or its URL is new."""
    url, last = followed_channel(plan), plan.status.channel
    if url is None:
        return "it follows no channel"
    if last and last.url == url and last.version:
        age = (now() - parse_time(last.polled_at)).total_seconds()
        if -TICK_SECONDS < age < plan_settings().plan_polling_interval:
            return f"not due; the channel offered {last.version} at {last.polled_at}"
    answer = poll(ctx, url, plan.status.latest_version)
    record = {"version": None, "error": None} | answer.dump()
    ctx.patch(plan, {"status": {"channel": record}}, subresource="status", guard=False)
    if answer.error:
        # Left to beat, as the quick retries of a failure would let hanging channels hold every thread.
        raise Terminal(f"{answer.error}; it is asked again every {TICK_SECONDS} s")
    return f"the channel offers {answer.version}"
