"""For tasks that are keyed by template but concern only a few bindings: which those are, and one key's binding."""

from collections.abc import Callable

from towline import Client, Object, Watch, index
from towline.tasks.fleet.lookups import BINDING_KINDS, binding_kind, template_key, template_ref


class BindingGroup:
    """The bindings that pass a test. They are indexed, so the others cost nothing."""

    def __init__(self, name: str, includes: Callable[[Object], bool]) -> None:
        self.includes = includes
        self._indexes = {kind: index(kind, name, lambda b: ["yes"] if includes(b) else []) for kind in BINDING_KINDS}

    def keys(self, hub: Client) -> list[str]:
        return [template_key(b) for kind, each in self._indexes.items() for b in hub.list(kind, where=each("yes"))]

    def watches(self, when: Callable[[Object], object]) -> list[Watch]:
        return [
            Watch(kind, to=lambda binding: [template_key(binding)] if self.includes(binding) else [], when=when)
            for kind in BINDING_KINDS
        ]


def binding_of(hub: Client, key: str) -> Object | None:
    """The template's binding, unless that is being deleted."""
    ref = template_ref(key)
    binding = hub.get(binding_kind(ref.namespace), ref.binding_key)
    return binding if binding and not binding.deleting and template_key(binding) == ref.key else None
