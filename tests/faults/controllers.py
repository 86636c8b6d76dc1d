"""A controller that sends one receipt for each order, in three styles. Only one of them survives a crash."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from towline import AlreadyExists, ConfigMap, Model, Outcome, Resource, Status, controller


class OrderSpec(Model):
    style: str


class OrderStatus(Status):
    receipt: str | None = None


class Order(Resource, group="faults.towline.dev", version="v1"):
    spec: OrderSpec
    status: OrderStatus = OrderStatus()


@controller("SendReceipt", Order, uses={ConfigMap: "create"})
def send_receipt(order, ctx):
    return None if order.status.receipt else STYLES[order.spec.style](order, ctx)


def receipt(order, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": order.namespace, **metadata}}


def safely(order, ctx):
    """It writes from another thread, which the sweep must see too."""
    with contextlib.suppress(AlreadyExists), ThreadPoolExecutor() as pool:
        pool.submit(ctx.create, receipt(order, name=order.name)).result()
    return Outcome(status=OrderStatus(receipt="sent"))


def under_a_new_name_each_time(order, ctx):
    ctx.create(receipt(order, generateName=order.name))
    return Outcome(status=OrderStatus(receipt="sent"))


def after_saying_so(order, ctx):
    ctx.save_status(OrderStatus(receipt="sent"))
    ctx.create(receipt(order, name=order.name))


STYLES = {style.__name__: style for style in (safely, under_a_new_name_each_time, after_saying_so)}
