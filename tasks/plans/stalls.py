"""Finds out why a Job's pod is not getting on, so that the Plan's status can say it."""

from collections.abc import Sequence

from towline import Client, LabelSelector, Object, Pod, PodDisruptionBudget, dig, find_condition, some
from towline.tasks.plans.api import Drain
from towline.tasks.plans.job import drained_pods

DRAINING = "draining"
_PASSING = ("PodInitializing", "ContainerCreating")


def stage(pod: Object) -> str:
    """`DRAINING`, what else keeps the pod from its work, or nothing."""
    scheduled = find_condition(pod, "PodScheduled")
    if scheduled and scheduled["status"] == "False":
        return f"its pod cannot be scheduled: {scheduled.get('message', '').partition('. ')[0]}"
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", field, default=[]):
            name, state = container["name"], container.get("state")
            code, waits = dig(state, "terminated", "exitCode"), dig(state, "waiting", "reason")
            if name == "drain" and dig(state, "running"):
                return DRAINING
            if code:
                return f"the container {name} exited with code {code}"
            if waits and waits not in _PASSING:
                return f"the container {name} cannot start: {'ErrImagePull' if 'ImagePull' in waits else waits}"
    return ""


def is_drain(stage: str) -> bool:
    return stage == DRAINING or stage.startswith("the container drain exited")


def left_to_drain(client: Client, node: str, drain: Drain) -> str:
    """Names the pods that are still there, those that a budget holds first."""
    try:
        selector = drained_pods(drain)
    except ValueError:
        return ""
    pods = [pod for pod in client.search(Pod, fields=f"spec.nodeName={node}") if selector.matches(pod.labels)]
    pods = list(filter(_is_evicted, pods))
    namespaces = set() if drain.disable_eviction else {pod.namespace for pod in pods}
    return _blocked(
        pods, [budget for each in sorted(namespaces) for budget in client.search(PodDisruptionBudget, each)]
    )


def _is_evicted(pod: Object) -> bool:
    stays = "kubernetes.io/config.mirror" in pod.annotations or any(
        owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ())
    )
    return not stays and dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def _blocked(pods: Sequence[Object], budgets: Sequence[Object]) -> str:
    spent = [
        (budget, LabelSelector.parse(budget["spec"]["selector"]))
        for budget in budgets
        if dig(budget, "spec", "selector") is not None and not dig(budget, "status", "disruptionsAllowed")
    ]
    blocked = [
        f"the pod {pod.key}, which the PodDisruptionBudget {budget.name} does not let go"
        for pod in pods
        for budget, selector in spent
        if budget.namespace == pod.namespace and not pod.deleting and selector.matches(pod.labels)
    ]
    waits = blocked or [f"the pod {pod.key}" for pod in pods]
    return f"; still there: {some(waits, '; ', 2)}" if waits else ""
