"""The names, labels and annotations that tie a Workspace to what is made for it. Pure."""

from hashlib import sha224

from towline import Object, join_key
from towline.tasks.workspaces.api import GROUP

FINALIZER = f"{GROUP}/namespace"
SHARD_FINALIZER = f"{GROUP}/workspaces"
TEMPLATES_INITIALIZER = "system:templates"

PHASE_LABEL = f"{GROUP}/phase"
REGION_LABEL = "region"
INITIALIZER_PREFIX = "initializer.internal.towline.dev/"
TERMINATOR_PREFIX = "terminator.internal.towline.dev/"
SHARD_NAME = f"{GROUP}/shard"
SHARD_HASH = f"internal.{GROUP}/shard"

MANAGED_LABEL = f"{GROUP}/managed"
OWNER_UID = f"{GROUP}/owner-uid"
OWNER_NAMESPACE = f"{GROUP}/owner-namespace"
OWNER_NAME = f"{GROUP}/owner-name"
RETAINED = f"{GROUP}/retained"

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def short_hash(name: str) -> str:
    """The first eight base-36 digits of the name's SHA-224, with a 0 for each leading zero byte, as kcp has it."""
    digest = sha224(name.encode()).digest()
    number, text = int.from_bytes(digest), ""
    while number:
        number, digit = divmod(number, 36)
        text = _DIGITS[digit] + text
    return ("0" * (len(digest) - len(digest.lstrip(b"\0"))) + text)[:8]


def namespace_name(name: str, uid: str) -> str:
    return f"{name[:54]}-{short_hash(uid)}"


def initializer_label(entry: str) -> dict[str, str]:
    digest = sha224(entry.encode()).hexdigest()
    return {INITIALIZER_PREFIX + digest[:35]: digest}


def terminator_label(entry: str) -> dict[str, str]:
    digest = sha224(entry.encode()).hexdigest()
    return {TERMINATOR_PREFIX + digest[:36]: digest}


def owner_marks(workspace: Object) -> dict[str, str]:
    """The annotations of everything that is made on a shard, where owner references cannot reach."""
    return {OWNER_UID: workspace.uid, OWNER_NAMESPACE: workspace.namespace, OWNER_NAME: workspace.name}


def owner_keys(obj: Object) -> list[str]:
    """The key of the Workspace that an object on a shard was made for, if any."""
    namespace, name = obj.annotations.get(OWNER_NAMESPACE), obj.annotations.get(OWNER_NAME)
    return [join_key(namespace, name)] if namespace and name else []
