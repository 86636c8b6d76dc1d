"""Plans: rolling upgrades of nodes, with the API of Rancher's system-upgrade-controller."""

from towline.tasks.plans import explain, poll_channel, sweep_job, sync_plan, wake_plans

__all__ = ["explain", "poll_channel", "sweep_job", "sync_plan", "wake_plans"]
