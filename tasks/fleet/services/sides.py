"""Which members provide a MultiClusterService, and which consume it. Pure."""

from collections.abc import Collection
from typing import NamedTuple

from towline.tasks.fleet.api.services import MultiClusterServiceSpec


class Sides(NamedTuple):
    providers: list[str]
    consumers: list[str]
    unknown: list[str]

    @property
    def all(self) -> list[str]:
        return sorted({*self.providers, *self.consumers})


def sides_of(spec: MultiClusterServiceSpec, members: Collection[str]) -> Sides:
    """An empty list means every member. One that names only strangers means none."""
    if "CrossCluster" not in spec.types:
        return Sides([], [], [])
    known = set(members)
    providers, consumers = ({each.name for each in side} for side in (spec.provider_clusters, spec.consumer_clusters))
    strangers = (providers | consumers) - known
    return Sides(sorted((providers or known) & known), sorted((consumers or known) & known), sorted(strangers))
