"""The update that takes replicas away from a cluster."""

from typing import Any

from towline import ApiError, Conflict, Context, Failure, Object
from towline.tasks.fleet.lookups import BINDING_KINDS, announce, template_key

WRITES_BINDINGS: dict[Any, str] = dict.fromkeys(BINDING_KINDS, "update")


def write_move(ctx: Context, binding: Object, failed: str, what: str) -> Object:
    """Store the binding and have it scheduled. A refusal becomes the Event `failed`, on it and on its template."""
    try:
        written = ctx.replace(binding)
    except Conflict:
        raise
    except ApiError as error:
        announce(ctx, binding, failed, message := f"cannot {what}: {error}")
        raise Failure(message) from None
    ctx.enqueue("Propagate", template_key(binding))
    return written
