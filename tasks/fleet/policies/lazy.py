"""Lazy activation: a policy's changes wait for the template's next change, which is told by a stored digest."""

import hashlib

from towline import Json, Object, digest
from towline.tasks.fleet import marks
from towline.tasks.fleet.api import Policy
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.pods import group_kind
from towline.tasks.fleet.policies.choice import is_claimed
from towline.tasks.fleet.rendering.prune import prune
from towline.tasks.fleet.rendering.render import base_manifest


def user_digest(template: Object, hub: Hub) -> str:
    """Changes when a user changes the template, and not when a controller does."""
    content = base_manifest(template, hub)
    prune(content)
    content["metadata"] = {part: _by_users(content["metadata"].get(part) or {}) for part in ("labels", "annotations")}
    if group_kind(template) == "/Secret":
        # The digest is an annotation, which more people can see than the data: make guessing from it costly.
        return hashlib.scrypt(
            digest(content, 64).encode(), salt=template.uid.encode(), n=2**14, r=8, p=1, dklen=16
        ).hex()
    return digest(content, 32)


def _by_users(entries: Json) -> Json:
    return {key: value for key, value in entries.items() if ".karmada.io" not in key or key == marks.SKIP_NAMESPACE}


def first_seen(policy: Object) -> tuple[str, bool]:
    """The resourceVersion at which this generation was first seen, and whether all it then matched is claimed."""
    generation, _, rest = policy.annotations.get(marks.FIRST_SEEN, "").rpartition("@")
    if generation != f"{policy.uid}/{policy.generation}":
        return policy.resource_version, False
    return rest.removesuffix(",swept"), rest.endswith(",swept")


def first_seen_mark(policy: Object, *, swept: bool) -> str:
    version, was_swept = first_seen(policy)
    return f"{policy.uid}/{policy.generation}@{version}{',swept' if swept or was_swept else ''}"


def is_held(template: Object, digest: str, policy: Policy, holder: Policy | None, *, has_binding: bool) -> bool:
    """Whether the lazy `policy` must leave the binding as it is. `holder` has the template's claim so far."""
    if (stored := template.annotations.get(marks.LAZY_DIGEST)) is not None:
        return stored == digest
    if holder is not None and holder.uid == policy.uid:
        return has_binding
    version, swept = first_seen(policy.raw)
    if is_claimed(template):
        # It comes from another policy: by its own edit only if that was later than any change to the two policies.
        return not (swept and holder and not holder.deleting and _is_after(template, holder.raw.resource_version))
    created, policy_created = (obj["metadata"].get("creationTimestamp", "") for obj in (template, policy.raw))
    return not (swept or (not has_binding and created >= policy_created and _is_after(template, version)))


def _is_after(obj: Object, version: str) -> bool:
    # Creation times are whole seconds, too coarse for two objects in one `kubectl apply`; versions settle it.
    return (len(obj.resource_version), obj.resource_version) > (len(version), version)
