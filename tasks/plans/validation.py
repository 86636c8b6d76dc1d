"""What makes a Plan invalid. Pure."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from towline import LabelSelector, Object, dig, is_label_key, is_label_value, parse_duration
from towline.tasks.plans.api import Drain, Plan, PlanSpec, Selector
from towline.tasks.plans.channel import check_url, followed_channel
from towline.tasks.plans.hashing import digest_entries, is_restless
from towline.tasks.plans.names import DIGEST, hash_label
from towline.tasks.plans.window import Hours

MAX_DELAY_SECONDS = 366 * 86400


def faults(plan: Plan, secrets: Mapping[str, Object | None], plans: Mapping[str, Object]) -> Iterator[str]:
    """`secrets` are those that the hash needs, and `plans` all in the namespace, each by name."""
    spec = plan.spec
    checks: list[tuple[str, Any, Callable[[Any], object]]] = [
        ("nodeSelector", spec.node_selector, label_selector),
        ("drain", spec.drain, _check_drain),
        ("drain.podSelector", spec.drain and spec.drain.pod_selector, label_selector),
        ("window", spec.window, Hours.of),
        ("channel", followed_channel(plan), check_url),
        ("postCompleteDelay", spec, post_complete_delay),
        ("upgrade.volumes", spec, host_paths),
    ]
    for field, value, check in checks:
        try:
            if value is not None:
                check(value)
        except ValueError as error:
            yield f"spec.{field}: {error}"
    if not is_label_key(hash_label(plan.name)):
        yield "metadata.name: it becomes part of a label's key, so keep it to 63 characters"
    for field, container in (("prepare", spec.prepare), ("upgrade", spec.upgrade)):
        if container and not container.image.strip():
            yield f"spec.{field}.image: it is empty"
    for name, secret in secrets.items():
        if secret is None:
            yield f"spec.secrets: the Secret {name!r} does not exist in {plan.namespace}; create it"
    for entry in filter(is_restless, digest_entries(plan)):
        yield f"the annotation {DIGEST}: a rollout changes {entry}, and so would never end; name a field of the spec"
    if cycle := _cycle(plan, plans):
        yield f"spec.dependsOn: these Plans wait for each other: {' -> '.join(cycle)}"


def label_faults(labels: Mapping[str, str]) -> Iterator[str]:
    for key, value in labels.items():
        if not is_label_key(key) or not is_label_value(value):
            yield f"spec.postCompleteLabels: {f'{key}={value}'[:400]!r} is not a valid label"


def label_selector(selector: Selector) -> LabelSelector:
    """Raises `ValueError`."""
    pairs = [(key, [value]) for key, value in selector.match_labels.items()]
    for term in selector.match_expressions:
        if term.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise ValueError(f"{term.operator!r} is not an operator; use In, NotIn, Exists or DoesNotExist")
        if (term.operator in ("In", "NotIn")) != bool(term.values):
            raise ValueError(f"{term.operator} on {term.key[:317]} {'takes no' if term.values else 'needs'} values")
        pairs.append((term.key, term.values))
    if any(len(key) > 317 or any(len(value) > 63 for value in values) for key, values in pairs):
        raise ValueError("a label's value has at most 63 characters, and its key 317")
    strict = LabelSelector.parse(selector.dump())
    if fault := strict.fault():
        raise ValueError(fault)
    return strict


def post_complete_delay(spec: PlanSpec) -> float:
    """In seconds. Raises `ValueError`."""
    seconds = parse_duration(spec.post_complete_delay or "0")
    if not 0 <= seconds <= MAX_DELAY_SECONDS:
        raise ValueError(f"{spec.post_complete_delay} is {'negative' if seconds < 0 else 'more than a year'}")
    return seconds


def host_paths(spec: PlanSpec) -> dict[str, str]:
    """The path behind each volume of either container. Raises `ValueError`."""
    paths: dict[str, str] = {}
    for volume in [*spec.upgrade.volumes, *(spec.prepare.volumes if spec.prepare else ())]:
        if paths.setdefault(volume.name, volume.source) != volume.source:
            raise ValueError(f"the volume {volume.name} is given two sources; rename one")
    return paths


def prerequisites(plan: Object) -> list[str]:
    return [name.strip().lower() for name in dig(plan, "spec", "dependsOn", default=[])]


def _check_drain(drain: Drain) -> None:
    if drain.delete_local_data is not None and drain.delete_emptydir_data is not None:
        raise ValueError("deleteLocalData and deleteEmptydirData are one option; keep only deleteEmptydirData")
    if isinstance(drain.timeout, str) and drain.timeout:
        parse_duration(drain.timeout)


def _cycle(plan: Plan, plans: Mapping[str, Object]) -> list[str]:
    """A chain of `dependsOn` that leads back to this Plan."""
    known = {**plans, plan.name: plan.raw}
    chains, seen = [[plan.name]], {plan.name}
    for chain in chains:
        for name in prerequisites(known[chain[-1]]):
            if name == plan.name:
                return [*chain, name]
            if name in known and name not in seen:
                seen.add(name)
                chains.append([*chain, name])
    return []
