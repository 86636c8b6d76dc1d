"""Typed models of custom resources. They parse what tasks read, and `crd.py` generates the CRDs from them."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, ValidationError
from pydantic.alias_generators import to_camel

from towline.workers.errors import Terminal
from towline.workers.kinds import known
from towline.workers.objects import Json, Kind, Object


@dataclass(frozen=True)
class Rule:
    """A CEL rule that the API server enforces: on a field with `Annotated`, or in a model's `rules`."""

    rule: str
    message: str

    def add_to(self, schema: Json) -> Json:
        rules = [*schema.get("x-kubernetes-validations", []), {"rule": self.rule, "message": self.message}]
        return {**schema, "x-kubernetes-validations": rules}

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Json:
        return self.add_to(handler(core))


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    path: str
    type: Literal["string", "integer", "boolean", "date"] = "string"
    wide: bool = False

    @classmethod
    def condition(cls, type: str, field: str = "status", *, name: str = "", wide: bool = False) -> Self:
        return cls(name or type, f'.status.conditions[?(@.type=="{type}")].{field}', wide=wide)


@dataclass(frozen=True)
class Scale:
    """The paths that `kubectl scale` writes and reads."""

    spec: str
    status: str


def _add_rules(schema: Json, model: type[Any]) -> None:
    for rule in model.rules:
        schema.update(rule.add_to(schema))


class Model(BaseModel):
    """A frozen part of an object. Fields are snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
        json_schema_extra=_add_rules,
    )

    rules: ClassVar[tuple[Rule, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        # As in Go's APIs, an empty list or map is left out where that is its default.
        for field in cls.model_fields.values():
            if field.default_factory in (list, dict, tuple) or field.default in ((), [], {}):
                field.exclude_if = operator.not_

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        # Each parse copies the defaults, and making one afresh is several times quicker.
        if not self.__pydantic_fields_set__ and vars(fresh := type(self)()) == vars(self):
            return fresh
        return super().__deepcopy__(memo)

    def dump(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def but(self, **changes: Any) -> Self:
        """A copy with some fields replaced."""
        return self.model_copy(update=changes)

    @classmethod
    def parse(cls, value: Mapping[str, Any]) -> Self:
        """Raises `Terminal`, naming each bad field."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise Terminal(explain_invalid(error), reason="InvalidSpec") from None


def explain_invalid(error: ValidationError) -> str:
    faults = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()[:5]]
    return "; ".join(f"{place}: {message}" if place else message for place, message in faults)


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: str | None = None
    """When the status last flipped."""
    last_update_time: str | None = None
    """When anything in the condition last changed."""


class Status(Model):
    """The base of a status. The engine keeps both fields."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = Field(default_factory=list)


@dataclass(frozen=True)
class Definition:
    """What a CRD needs besides the fields."""

    columns: tuple[Column, ...]
    short_names: tuple[str, ...]
    scale: Scale | None


class Resource(Model):
    """A custom kind: `class Widget(Resource, group="example.towline.dev", version="v1")`, with `spec` and `status`.

    Pass `crd=False` for a typed view of a kind that something else installs.
    """

    KIND: ClassVar[Kind]
    DEFINED: ClassVar[dict[type["Resource"], Definition]] = {}

    metadata: Json = Field(default_factory=dict)
    _raw: Object | None = None

    def __init_subclass__(
        cls,
        *,
        group: str | None = None,
        version: str = "v1",
        plural: str = "",
        namespaced: bool = True,
        short_names: tuple[str, ...] = (),
        columns: tuple[Column, ...] = (),
        scale: Scale | None = None,
        crd: bool = True,
    ) -> None:
        super().__init_subclass__()
        if group is not None:
            cls.KIND = known(f"{group}/{version}".lstrip("/"), cls.__name__, plural, namespaced=namespaced)
            if crd:
                Resource.DEFINED[cls] = Definition(columns, short_names, scale)

    @classmethod
    def parse(cls, value: Mapping[str, Any]) -> Self:
        resource = super().parse(value)
        resource._raw = value if isinstance(value, Object) else Object({**resource.dump(), **value})
        return resource

    def dump(self) -> Json:
        return {"apiVersion": self.KIND.api_version, "kind": self.KIND.kind, **super().dump()}

    def but(self, **changes: Any) -> Self:
        changed = super().but(**changes)
        changed._raw = None
        return changed

    @property
    def raw(self) -> Object:
        """The JSON that this was read from, or that it would be written as."""
        private: Json = self.__pydantic_private__ or {}  # Much quicker than pydantic's lookup of `self._raw`.
        return private["_raw"] or Object(self.dump())

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def namespace(self) -> str:
        return self.raw.namespace

    @property
    def key(self) -> str:
        return self.raw.key

    @property
    def uid(self) -> str:
        return self.raw.uid

    @property
    def generation(self) -> int:
        return self.raw.generation

    @property
    def labels(self) -> dict[str, str]:
        return self.raw.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.raw.annotations

    @property
    def deleting(self) -> bool:
        return self.raw.deleting


KindLike = Kind | type[Resource]
ObjectLike = Mapping[str, Any] | Resource


def as_kind(kind: KindLike) -> Kind:
    return kind if isinstance(kind, Kind) else kind.KIND


def as_object(value: ObjectLike) -> Object:
    if isinstance(value, Object):
        return value
    return value.raw if isinstance(value, Resource) else Object(value)
