"""OverridePolicy and ClusterOverridePolicy: how a copy differs from its template in some clusters."""

from typing import Annotated, Any, Literal

from pydantic import Field

from towline import Model, Resource, Rule
from towline.tasks.fleet.api.shapes import Affinity, RequiredName, ResourceSelector, Text

Operator = Literal["add", "remove", "replace"]
Pointer = Annotated[str, Field(max_length=1024, pattern=r"^(/([^/~]|~[01])*)+$")]


class ImagePredicate(Model):
    path: Pointer
    """A JSON pointer to the one image to change."""


class ImageOverrider(Model):
    component: Literal["Registry", "Repository", "Tag"]
    operator: Operator
    value: Annotated[str, Field(max_length=1024)] | None = None
    predicate: ImagePredicate | None = None


class CommandOverrider(Model):
    container_name: RequiredName
    operator: Literal["add", "remove"]
    value: Annotated[tuple[Text, ...], Field(max_length=256)] = ()


class MapOverrider(Model):
    operator: Operator
    value: Annotated[dict[str, str], Field(max_length=256)]


class SubPatch(Model):
    sub_path: Pointer
    operator: Operator
    value: Any = None


class FieldOverrider(Model):
    """Patches a JSON or YAML document that is held in a string, as in a ConfigMap."""

    field_path: Pointer
    json_patches: Annotated[tuple[SubPatch, ...], Field(max_length=128)] = Field((), alias="json")
    yaml_patches: Annotated[tuple[SubPatch, ...], Field(max_length=128)] = Field((), alias="yaml")

    rules = (
        Rule(
            "(has(self.json) && size(self.json) > 0) != (has(self.yaml) && size(self.yaml) > 0)",
            "a field overrider needs exactly one of json and yaml",
        ),
    )


class PlaintextOverrider(Model):
    path: Annotated[str, Field(max_length=1024)]
    operator: Operator
    value: Any = None


class Overriders(Model):
    """Applied in the order of these fields."""

    image_overrider: Annotated[tuple[ImageOverrider, ...], Field(max_length=128)] = ()
    command_overrider: Annotated[tuple[CommandOverrider, ...], Field(max_length=128)] = ()
    args_overrider: Annotated[tuple[CommandOverrider, ...], Field(max_length=128)] = ()
    labels_overrider: Annotated[tuple[MapOverrider, ...], Field(max_length=128)] = ()
    annotations_overrider: Annotated[tuple[MapOverrider, ...], Field(max_length=128)] = ()
    field_overrider: Annotated[tuple[FieldOverrider, ...], Field(max_length=128)] = ()
    plaintext: Annotated[tuple[PlaintextOverrider, ...], Field(max_length=256)] = ()


class OverrideRule(Model):
    target_cluster: Affinity | None = None
    """Absent means every cluster."""
    overriders: Overriders


class OverrideSpec(Model):
    resource_selectors: Annotated[tuple[ResourceSelector, ...], Field(max_length=1000)] = ()
    """Empty selects everything that is propagated."""
    override_rules: Annotated[tuple[OverrideRule, ...], Field(max_length=1000)] = ()
    target_cluster: Affinity | None = None
    """With `overriders`, the older way to write a single rule."""
    overriders: Overriders | None = None

    rules = (
        Rule(
            "!has(self.overrideRules) || size(self.overrideRules) == 0 || (!has(self.targetCluster) && "
            "(!has(self.overriders) || !("
            + " || ".join(f"has(self.overriders.{field.alias})" for field in Overriders.model_fields.values())
            + ")))",
            "set overrideRules, or the older targetCluster and overriders, not both",
        ),
    )

    @property
    def effective_rules(self) -> tuple[OverrideRule, ...]:
        if self.override_rules or self.overriders is None:
            return self.override_rules
        return (OverrideRule(target_cluster=self.target_cluster, overriders=self.overriders),)


class OverridePolicy(
    Resource, group="policy.karmada.io", version="v1alpha1", plural="overridepolicies", short_names=("op",)
):
    """Changes the copies of objects in its own namespace."""

    spec: OverrideSpec


class ClusterOverridePolicy(
    Resource,
    group="policy.karmada.io",
    version="v1alpha1",
    plural="clusteroverridepolicies",
    namespaced=False,
    short_names=("cop",),
):
    """Changes the copies of any object. Applied before OverridePolicies."""

    spec: OverrideSpec


Override = OverridePolicy | ClusterOverridePolicy
