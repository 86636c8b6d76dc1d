"""The labels and annotations on Plans, Jobs and Nodes, and the rule that fits a name into 63 characters."""

from hashlib import sha256

CONTROLLER = "upgrade.cattle.io/controller"
PLAN = "upgrade.cattle.io/plan"
NODE = "upgrade.cattle.io/node"
VERSION = "upgrade.cattle.io/version"
EXCLUSIVE = "upgrade.cattle.io/exclusive"
TTL = "upgrade.cattle.io/ttl-seconds-after-finished"
DIGEST = "upgrade.cattle.io/digest"
HOSTNAME = "kubernetes.io/hostname"

RETRY = "plans.towline.dev/retry"
"""On a Plan: the failed nodes to try again, comma-separated, or `*`. It is removed once acted on."""
CORDONED_BY = "plans.towline.dev/cordoned-by"
"""On a Node: the Plans whose cordon it is, comma-separated."""
FINALIZER = "plans.towline.dev/release-nodes"

DISABLED = "disabled"


def hash_label(plan: str) -> str:
    return f"plan.upgrade.cattle.io/{plan}"


def shortened(name: str) -> str:
    if len(name) < 64:
        return name
    kept = 57 if name[56].isalnum() else 56
    return f"{name[:kept]}-{sha256(name.encode()).hexdigest()[: 62 - kept]}"


def listed(text: str) -> list[str]:
    """The names in a comma-separated annotation."""
    return text.lower().replace(",", " ").split()
