"""What `towline explain` adds about a Plan, and about a Node's standing with the Plans."""

from collections.abc import Iterator

from towline import Client, Node, NotServed, Object, Terminal, dig, explains, some
from towline.tasks.plans import cordons, names
from towline.tasks.plans.api import Plan
from towline.tasks.plans.nodes import in_turn, outstanding, selected
from towline.tasks.plans.settings import PREFIX, plan_settings
from towline.tasks.plans.snapshot import plans_in


def not_honoured(namespace: str) -> str | None:
    """Why a Plan in this namespace is left alone, if it is."""
    honoured = plan_settings().controller_namespace
    if namespace == honoured:
        return None
    return (
        f"Towline leaves it alone: whoever can create a Plan is root on the nodes, so Plans are honoured only in the "
        f"namespace {honoured} ({PREFIX}CONTROLLER_NAMESPACE), and one in {namespace} may be another controller's"
    )


@explains(Plan)
def explain_plan(stored: Object, client: Client) -> Iterator[str]:
    if cause := not_honoured(stored.namespace):
        yield cause
        return
    try:
        plan = Plan.parse(stored)
        chosen = selected(plan, client.list(Node))
    except (Terminal, ValueError) as error:
        yield f"it is not valid: {error}"
        return
    status = plan.status
    if status.channel:
        yield f"polled at {status.channel.polled_at}: {status.channel.error or status.channel.version}"
    if not status.latest_hash:
        return
    yield f"version {status.latest_version}, hash {status.latest_hash}"
    if counts := status.progress:
        yield f"{counts.done} of {counts.total} nodes done, {counts.failed} failed, {counts.disabled} opted out"
    for slot in status.nodes:
        yield f"{slot.name}: {slot.phase}, attempt {slot.attempt}: {slot.message or f'the Job {slot.job}'}"
    held = {slot.name for slot in status.nodes}
    turns = in_turn(plan, status.latest_hash, outstanding(plan, status.latest_hash, chosen))
    if queue := [node.name for node in turns if node.name not in held]:
        yield f"next: {some(queue, most=10)}"


@explains(Node)
def explain_node(node: Object, client: Client) -> Iterator[str]:
    try:
        plans = plans_in(client, plan_settings().controller_namespace)
    except NotServed:
        return
    for name, plan in plans.items():
        label = node.labels.get(names.hash_label(name))
        slot = next((slot for slot in dig(plan, "status", "nodes", default=[]) if slot["name"] == node.name), None)
        if slot:
            yield f"the Plan {name} is upgrading it: {slot.get('message') or slot['phase']}"
        elif label == names.DISABLED:
            yield f"it has opted out of the Plan {name}"
        elif label:
            current = label == dig(plan, "status", "latestHash")
            yield f"the Plan {name} has upgraded it{'' if current else ', but not to its present hash'}"
    if cordons.is_cordoned(node) and plans:
        held = cordons.holders(node)
        yield (
            f"its cordon belongs to the Plan {', '.join(held)}" if held else "no Plan owns its cordon, or will lift it"
        )
