"""Installs the CRDs of the loaded kinds."""

import time
from collections.abc import Iterable, Sequence

from towline.workers.client import Client
from towline.workers.conditions import condition_is_true, find_condition
from towline.workers.crd import MANAGED_BY, crd
from towline.workers.errors import Failure
from towline.workers.kinds import CustomResourceDefinition
from towline.workers.loading import load
from towline.workers.model import Resource
from towline.workers.objects import Object, dig
from towline.workers.selectors import has_labels


def definitions(families: Iterable[str] | None = None) -> list[Object]:
    """The CRDs of these families, or else of those in the settings, and of the included modules."""
    chosen = None if families is None else list(families)
    load(chosen)

    def wanted(resource: type[Resource]) -> bool:
        path = resource.__module__.split(".")
        return chosen is None or path[:2] != ["towline", "tasks"] or path[2] in chosen

    return sorted(map(crd, filter(wanted, Resource.DEFINED)), key=lambda definition: definition.name)


def install(client: Client, crds: Sequence[Object], *, take_over: bool = False) -> None:
    """Applies them, all or none as far as ownership goes, and waits until they are served."""
    existing = [found for each in crds if (found := client.get(CustomResourceDefinition, each.name))]
    if not take_over and (foreign := [each.name for each in existing if not has_labels(each.labels, MANAGED_BY)]):
        raise Failure(f"another product installed {', '.join(foreign)}; stop its controller, then pass --take-over")
    pending = [client.apply(each) for each in crds]
    deadline = time.monotonic() + 60
    while pending := [each for each in pending if not condition_is_true(each, "Established")]:
        if time.monotonic() > deadline:
            cause = dig(find_condition(pending[0], "NamesAccepted"), "message", default="no cause given")
            raise Failure(f"the CRD {pending[0].name} is not being served: {cause}")
        time.sleep(0.05)
        pending = [client.get(CustomResourceDefinition, each.name) or each for each in pending]
