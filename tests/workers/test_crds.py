"""CRDs come from the models, with their defaults, rules and columns, and never replace another product's."""

from typing import Annotated, Any, Literal

import pytest
from pydantic import Field

from towline import ApiError, Column, CustomResourceDefinition, Failure, Model, Resource, Rule, Scale, Status, crd
from towline.testing import wait_until
from towline.workers.install import install


class Limits(Model):
    low: int = 1
    high: int = 5
    rules = (Rule("self.low <= self.high", "low must not exceed high"),)


class GadgetSpec(Model):
    copies: Annotated[int, Field(le=9), Rule("self >= oldSelf", "copies cannot shrink")] = 2
    """How many."""
    mode: Literal["fast", "safe"] = "safe"
    limits: Limits = Limits()
    raised_limits: Limits = Limits(high=50)
    port: int | str | None = None
    anything: dict[str, Any] | None = None
    names: list[str] = Field(default_factory=list)


class GadgetStatus(Status):
    copies: int | None = None


class Gadget(
    Resource,
    group="crds.towline.dev",
    short_names=("gdt",),
    columns=(Column("Mode", ".spec.mode"),),
    scale=Scale(".spec.copies", ".status.copies"),
):
    spec: GadgetSpec = GadgetSpec()
    status: GadgetStatus = GadgetStatus()


@pytest.fixture(scope="module")
def make(hub, module_namespace):
    install(hub, [crd(Gadget)])
    return lambda name, **spec: hub.create(Gadget.KIND(name, module_namespace, **({"spec": spec} if spec else {})))


def test_the_server_fills_in_the_models_defaults(make):
    made = make("plain")
    limits = {"limits": {"low": 1, "high": 5}, "raisedLimits": {"low": 1, "high": 50}}
    assert made["spec"] == {"copies": 2, "mode": "safe"} | limits == GadgetSpec().dump()
    assert "status" not in made


@pytest.mark.parametrize("spec", [{"port": 80}, {"port": "http"}, {"anything": {"deep": [{"a": True}]}}])
def test_open_fields_keep_what_they_are_given(make, spec):
    assert make(f"open-{len(str(spec))}", **spec)["spec"].items() >= spec.items()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"copies": 10}, "less than or equal to 9"),
        ({"mode": "reckless"}, "Unsupported value"),
        ({"limits": {"low": 6}}, "low must not exceed high"),
        ({"port": True}, "spec.port"),
    ],
)
def test_the_server_refuses_what_the_model_would(make, spec, message):
    with pytest.raises(ApiError, match=message):
        make("bad", **spec)


def test_kubectl_shows_scales_and_explains_it(make, lab, hub):
    made = make("shown")

    def kubectl(*words):
        return lab.hub.kubectl("-n", made.namespace, *words)

    kubectl("scale", "gadgets.crds.towline.dev/shown", "--replicas=4")
    assert kubectl("get", "gdt", "shown").split()[:5] == ["NAME", "MODE", "AGE", "shown", "safe"]
    with pytest.raises(ApiError, match="copies cannot shrink"):
        hub.patch(made, {"spec": {"copies": 3}}, guard=False)
    wait_until(lambda: "How many." in kubectl("explain", "gadgets.spec.copies"), ignore=(Exception,))


def test_another_products_crd_is_replaced_only_when_asked(hub):
    class Theirs(Resource, group="crds.towline.dev", plural="theirs"):
        spec: Limits = Limits()

    ours = crd(Theirs)
    foreign = hub.create(CustomResourceDefinition(ours.name, spec=ours["spec"]))
    try:
        with pytest.raises(Failure, match=r"another product installed theirs\.crds\.towline\.dev.*--take-over"):
            install(hub, [ours])
        assert not hub.get(CustomResourceDefinition, ours.name).labels
        install(hub, [ours], take_over=True)
        install(hub, [ours])
    finally:
        hub.delete(foreign, guard=False)
