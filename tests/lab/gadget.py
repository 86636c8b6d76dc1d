"""A kind that only these tests reconcile, since other stacks share the hub."""

from towline import ConfigMap, Outcome, Resource, Status, controller


class Gadget(Resource, group="lab.test.towline.dev", version="v1"):
    status: Status = Status()


@controller("SyncGadget", Gadget, owns=[ConfigMap], condition="Ready")
def sync_gadget(gadget, ctx):
    """Give a Gadget its ConfigMap."""
    return Outcome(children=[ConfigMap(gadget.name, data={"made": "yes"})])
