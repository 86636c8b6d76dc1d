"""What a Plan sees in nodes: which it selects, which are done, and whose turn is next. Pure."""

import re
from collections.abc import Iterable
from hashlib import sha256

from towline import Object, condition_is_true
from towline.tasks.plans.api import Plan
from towline.tasks.plans.names import DISABLED, HOSTNAME, hash_label
from towline.tasks.plans.validation import label_selector


def selected(plan: Plan, nodes: Iterable[Object]) -> list[Object]:
    """Raises `ValueError` for a bad selector."""
    if plan.spec.node_selector is None:
        return []
    selector = label_selector(plan.spec.node_selector)
    return [node for node in nodes if HOSTNAME in node.labels and selector.matches(node.labels)]


def outstanding(plan: Plan, hash: str, nodes: Iterable[Object]) -> list[Object]:
    label = hash_label(plan.name)
    return [node for node in nodes if node.labels.get(label) not in (hash, DISABLED)]


def opted_out(plan: Plan, nodes: Iterable[Object]) -> int:
    label = hash_label(plan.name)
    return sum(node.labels.get(label) == DISABLED for node in nodes)


def in_turn(plan: Plan, hash: str, nodes: Iterable[Object]) -> list[Object]:
    """An order that is arbitrary, but the same in every pass and to system-upgrade-controller."""
    suffix = plan.uid + hash
    return sorted(nodes, key=lambda node: sha256((node.uid + suffix).encode()).digest())


def is_ready(node: Object) -> bool:
    return condition_is_true(node, "Ready")


def is_windows(node: Object) -> bool:
    return node.labels.get("kubernetes.io/os") == "windows"


def completion_labels(plan: Plan, version: str, hash: str) -> dict[str, str]:
    """What a node that is done is labelled with."""
    values = {"$$": "$", "$(LATEST_VERSION)": version, "$(LATEST_HASH)": hash}
    labels = {
        key: re.sub(r"\$\$|\$\(\w*\)", lambda found: values.get(found[0], found[0]), value)
        for key, value in plan.spec.post_complete_labels.items()
    }
    return labels | {hash_label(plan.name): hash}
