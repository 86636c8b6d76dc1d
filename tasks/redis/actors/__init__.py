"""The family's tasks, one to a file. All those of a cluster share its lease."""

from towline.tasks.redis.actors import (
    clean_resource,
    ensure_resource,
    ensure_slots,
    heal_pod,
    inspect_cluster,
    inspect_user,
    join_node,
    rebalance,
    update_account,
    update_config,
)

__all__ = [
    "clean_resource",
    "ensure_resource",
    "ensure_slots",
    "heal_pod",
    "inspect_cluster",
    "inspect_user",
    "join_node",
    "rebalance",
    "update_account",
    "update_config",
]
