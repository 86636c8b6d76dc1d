"""Resolves a WorkspaceType and its bases into the one blueprint that a workspace is built from. Pure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from towline import Json, LabelSelector, Terminal, format_quantity, is_label_key, is_label_value, parse_quantity
from towline.tasks.workspaces.api import MAX_TYPES, TemplateKind, WorkspaceType, WorkspaceTypeSpec
from towline.tasks.workspaces.names import TEMPLATES_INITIALIZER
from towline.tasks.workspaces.templates import identity, template_fault

T = TypeVar("T")
Lookup = Callable[[str], WorkspaceType | None]


@dataclass(frozen=True)
class Blueprint:
    types: list[str]
    """Bases first, in the order in which their settings were merged."""
    initializers: list[str]
    terminators: list[str]
    labels: dict[str, str]
    shard_selector: LabelSelector
    allowed_namespaces: list[str] | None
    quota: dict[str, str]
    limits: list[Json]
    pod_security: str
    network_isolation: bool
    templates: list[Json]
    cluster_scoped_templates: bool
    maintained: bool

    @property
    def template_kinds(self) -> list[TemplateKind]:
        kinds = dict.fromkeys((each["apiVersion"], each["kind"]) for each in self.templates)
        return [TemplateKind(api_version=api_version, kind=kind) for api_version, kind in kinds]

    def allows(self, namespace: str) -> bool:
        patterns = self.allowed_namespaces
        return patterns is None or any(fnmatchcase(namespace, each.strip().lower()) for each in patterns)


def resolve(name: str, lookup: Lookup) -> Blueprint:
    """Raises `Terminal` for a missing type, a cycle or a bad setting."""
    found, merged = _walk(name, lookup)
    quota: dict[str, str] = {}
    limits: dict[str, Json] = {}
    templates: dict[tuple[str, str, str], Json] = {}
    for each, spec in merged.items():
        _check(each, spec)
        quota |= _amounts(spec.quota.hard if spec.quota else {}, f"{each}: quota.hard")
        for limit in spec.limit_range.limits if spec.limit_range else ():
            target = limits.setdefault(limit.type, {"type": limit.type})
            for part, amounts in limit.dump().items():
                if part != "type":
                    target[part] = target.get(part, {}) | _amounts(amounts, f"{each}: limitRange {part}")
        templates |= {identity(template): template for template in spec.templates}

    def setting(pick: Callable[[WorkspaceTypeSpec], T | None], default: T) -> T:
        return next((value for value in map(pick, reversed(merged.values())) if value is not None), default)

    return Blueprint(
        types=list(merged),
        initializers=[*(each for each in found if merged[each].initializer), TEMPLATES_INITIALIZER],
        terminators=[each for each in found if merged[each].terminator],
        labels=merged[name].additional_workspace_labels,
        shard_selector=setting(lambda spec: spec.shard_selector, LabelSelector()),
        allowed_namespaces=setting(lambda spec: spec.allowed_namespaces, None),
        quota=quota,
        limits=list(limits.values()),
        pod_security=setting(lambda spec: spec.pod_security, "baseline"),
        network_isolation=setting(lambda spec: spec.network_isolation, True),
        templates=list(templates.values()),
        cluster_scoped_templates=setting(lambda spec: spec.allow_cluster_scoped_templates, False),
        maintained=setting(lambda spec: spec.lifecycle, "Maintain") == "Maintain",
    )


def _walk(start: str, lookup: Lookup) -> tuple[list[str], dict[str, WorkspaceTypeSpec]]:
    """The types in two orders: as they are met, with `start` last; and each after its own bases."""
    met: list[str] = []
    finished: dict[str, WorkspaceTypeSpec] = {}

    def visit(name: str, path: list[str]) -> None:
        if name in path:
            raise _invalid(f"the WorkspaceTypes extend each other in a cycle: {' -> '.join([*path, name])}")
        if name in finished:
            return
        if len(met) == MAX_TYPES:
            raise _invalid(f"the WorkspaceType {start} stands for more than {MAX_TYPES} types; merge some")
        if (found := lookup(name)) is None:
            role = f", which {path[-1]} extends," if path else ""
            raise _invalid(f"the WorkspaceType {name}{role} does not exist; an administrator must create it")
        met.append(name)
        for base in found.spec.extend.bases if found.spec.extend else ():
            visit(base.name, [*path, name])
        finished[name] = found.spec

    visit(start, [])
    return [*met[1:], start], finished


def _check(name: str, spec: WorkspaceTypeSpec) -> None:
    if spec.shard_selector and (fault := spec.shard_selector.fault()):
        raise _invalid(f"WorkspaceType {name}: shardSelector: {fault}")
    for key, value in spec.additional_workspace_labels.items():
        if not (is_label_key(key) and is_label_value(value)):
            raise _invalid(f"WorkspaceType {name}: additionalWorkspaceLabels: {key}={value} is not a valid label")
    seen = set()
    for number, template in enumerate(spec.templates):
        if fault := template_fault(template):
            raise _invalid(f"WorkspaceType {name}: templates[{number}]: {fault}")
        if identity(template) in seen:
            raise _invalid(f"WorkspaceType {name}: templates[{number}]: an earlier one has the same kind and name")
        seen.add(identity(template))


def _amounts(amounts: Mapping[str, Any], place: str) -> dict[str, str]:
    """Spelled as the API server will store them, so that nothing looks changed."""
    spelled = {}
    for resource, amount in amounts.items():
        try:
            spelled[resource] = format_quantity(parse_quantity(amount), binary=str(amount).strip().endswith("i"))
        except ValueError as error:
            raise _invalid(f"WorkspaceType {place}: {resource}: {error}") from None
    return spelled


def _invalid(message: str) -> Terminal:
    return Terminal(message, reason="WorkspaceTypesInvalid")
