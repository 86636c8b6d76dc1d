"""Reading the Kubernetes Events of one object."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from towline.lab import Cluster


@dataclass(frozen=True)
class Event:
    type: str
    reason: str
    message: str
    count: int


def events_of(cluster: Cluster, subject: Mapping[str, Any]) -> list[Event]:
    """The Events of an object or manifest, by its kind, namespace and name, the most recently written last."""
    meta = subject["metadata"]
    fields = {"kind": subject["kind"], "namespace": meta.get("namespace", ""), "name": meta["name"]}
    selector = quote(",".join(f"involvedObject.{field}={value}" for field, value in fields.items()))
    scope = f"/namespaces/{fields['namespace']}" if fields["namespace"] else ""
    items = cluster.api.get(f"/api/v1{scope}/events?fieldSelector={selector}")["items"]
    items.sort(key=lambda item: int(item["metadata"]["resourceVersion"]))
    return [Event(item["type"], item["reason"], item.get("message", ""), item.get("count", 1)) for item in items]
