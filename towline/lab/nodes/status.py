"""A pod's phase and conditions, from the state of its containers."""

from collections.abc import Sequence

from towline import timestamp
from towline.lab.api import Json
from towline.lab.nodes.container import Container


def passed(init_container: Container) -> bool:
    """Whether the containers after this one may start. A sidecar only has to be running."""
    return init_container.started if init_container.policy == "Always" else init_container.exit_code == 0


def phase(inits: Sequence[Container], mains: Sequence[Container]) -> str:
    if any(container.finished and container.exit_code for container in inits):
        return "Failed"
    if all(container.finished for container in mains):
        return "Failed" if any(container.exit_code for container in mains) else "Succeeded"
    never_ran = ("waiting" in status["state"] and not status["lastState"] for status in map(Container.status, mains))
    return "Pending" if any(never_ran) else "Running"


def conditions(pod: Json, inits: Sequence[Container], mains: Sequence[Container], node_ready: bool) -> list[Json]:
    present = {condition["type"]: condition for condition in pod["status"].get("conditions", [])}
    gates = [present.get(gate["conditionType"], {}).get("status") for gate in pod["spec"].get("readinessGates", [])]
    serving = all(container.ready for container in (*mains, *(init for init in inits if init.policy == "Always")))
    truths = {
        "PodReadyToStartContainers": True,
        "Initialized": phase(inits, mains) in ("Running", "Succeeded") or all(map(passed, inits)),
        "ContainersReady": serving,
        "Ready": serving and node_ready and all(gate == "True" for gate in gates),
        "PodScheduled": True,
    }
    result = []
    for kind, truth in truths.items():
        before = present.get(kind, {})
        since = before.get("lastTransitionTime") if before.get("status") == str(truth) else None
        result.append({"type": kind, "status": str(truth), "lastTransitionTime": since or timestamp()})
    return result
