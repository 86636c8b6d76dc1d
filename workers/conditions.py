"""Reading and setting status conditions."""

from collections.abc import Sequence

from towline.workers.clock import timestamp
from towline.workers.model import ObjectLike, as_object
from towline.workers.objects import Json, dig

_TIMES = ("lastTransitionTime", "lastUpdateTime")


def find_condition(obj: ObjectLike, type: str) -> Json | None:
    conditions: list[Json] = dig(as_object(obj), "status", "conditions", default=[])
    return next((condition for condition in conditions if condition.get("type") == type), None)


def condition_is_true(obj: ObjectLike, type: str) -> bool:
    return bool(dig(find_condition(obj, type), "status") == "True")


def condition(type: str, status: bool | None, reason: str, message: str = "", generation: int = 0) -> Json:
    """A condition without its times, for `with_condition`. A status of `None` is Unknown."""
    made: Json = {"type": type, "status": "Unknown" if status is None else str(status), "reason": reason}
    return made | {"message": message} | ({"observedGeneration": generation} if generation else {})


def with_condition(conditions: Sequence[Json], new: Json) -> list[Json]:
    """The list with `new` in place. Its times move only on a real change, so an unchanged one causes no write."""
    old = next((condition for condition in conditions if condition.get("type") == new["type"]), None)
    if old is not None and _substance(old) == _substance(new):
        return list(conditions)
    stamped = new | dict.fromkeys(_TIMES, timestamp())
    if old is None:
        return [*conditions, stamped]
    if old.get("status") == new["status"] and old.get("lastTransitionTime"):
        stamped["lastTransitionTime"] = old["lastTransitionTime"]
    return [stamped if condition is old else condition for condition in conditions]


def _substance(condition: Json) -> Json:
    return {key: value for key, value in condition.items() if key not in _TIMES and value}
