"""The one way in which the fleet's tasks write a Work."""

from towline import Client, Object, Wait
from towline.tasks.fleet.api import Work
from towline.tasks.fleet.rendering.drafts import Draft, assemble


def write_work(hub: Client, draft: Draft, old: Object | None = None) -> bool:
    """Create or update the Work, unless it is so already; True if it was written. `old` saves reading it.

    Raises `Wait` while an earlier Work of that name is being deleted. The task needs `uses={Work: "create update"}`.
    """
    work = work_to_write(hub, draft, old)
    if work:
        store_work(hub, work)
    return work is not None


def work_to_write(hub: Client, draft: Draft, old: Object | None) -> Object | None:
    """The first half of `write_work`. None if the Work is so already."""
    old = old or hub.get(Work.KIND, draft.key)
    if old is not None and old.deleting:
        raise Wait(f"the earlier Work {draft.key} is still being deleted", after=5)
    work = assemble(draft, old)
    return None if work == old else work


def store_work(hub: Client, work: Object) -> None:
    if work.uid:
        # An empty entry ends the API server's tracking of field owners, which is much of the cost of each later write.
        hub.replace(Object(work, metadata=work["metadata"] | {"managedFields": [{}]}))
    else:
        hub.create(work)
