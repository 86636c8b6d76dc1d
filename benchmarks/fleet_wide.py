"""What users do to a fleet through kubectl and the command line, small against large. Times include the command's.

Each policy selects by label, which unlike a name does not lead straight to its template.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.figures import RUNS, Figure, main, medians
from benchmarks.fleet_rig import Rig, count, running_fleet, stopwatch
from towline import ConfigMap, Json, Namespace, Object, ResourceQuota, condition_is_true
from towline.lab import Lab
from towline.tasks.fleet.api import OverridePolicy, PropagationPolicy, ResourceBinding
from towline.tasks.fleet.api.quota import FederatedResourceQuota
from towline.testing import wait_until

POLICIES = 200
TEMPLATES = 50
EDITS = 5
_SIZES = {"1 KB": 1_000, "1 MB": 1_000_000}

Results = Iterator[tuple[str, float]]


def run(lab: Lab) -> Iterator[Figure]:
    result = medians([dict(_measure(lab)) for _ in range(RUNS)])
    for name, value in result.items():
        work, unit, *size = name.split("|")
        if size in (["1 policy"], ["1 KB"]):
            small, small_name = value, f"{size[0]}:"
        elif size:
            yield Figure(f"Fleet, {size[0]}: {work}", value, unit, small, small_name)
        else:
            yield Figure(f"Fleet, {work}", value, unit)


def _measure(lab: Lab) -> Results:
    with running_fleet(lab, 2, controllers="member") as rig:
        for number, cluster in enumerate(rig.clusters, 1):
            taken = _command(rig, "join", f"member{number}", "--member-kubeconfig", cluster.kubeconfig, "--wait")
        yield "`join --wait`|s", taken
        for name in ("one", "few", "many"):
            rig.hub.create(Namespace(name))
        _submit(rig, "create", *_policies("one", 1), *_policies("few", 1), _template("one", "app-0", 0))
        wait_until(lambda: all(member.get(ConfigMap, "one/app-0") for member in rig.members))
        yield "a new quota reaches both members|ms", _quota(rig)
        yield from _by_policies(rig)
        yield from _by_size(rig)
        copies = sum(count(rig.hub, ResourceBinding.KIND, name) for name in ("one", "few", "many"))
        yield f"`unjoin` with {copies} copies|s", _command(rig, "unjoin", "member2")


def _by_policies(rig: Rig) -> Results:
    one, many = "1 policy", f"{POLICIES} policies and as many overrides"
    cpu = rig.cpu()
    _submit(rig, "create", *_policies("many", POLICIES))
    wait_until(lambda: all(policy.finalizers for policy in rig.hub.list(PropagationPolicy.KIND, "many")))
    yield "a new policy and its override, our CPU|ms", (_idle_cpu(rig) - cpu) * 1000 / POLICIES

    for size, namespace in ((one, "few"), (many, "many")):
        cpu = rig.cpu()
        _submit(rig, "create", *(_template(namespace, f"app-{n}", n * (size == many)) for n in range(TEMPLATES)))
        _wait_until_applied(rig, namespace)
        yield f"a new ConfigMap, our CPU|ms|{size}", (_idle_cpu(rig) - cpu) * 1000 / TEMPLATES

    def override(number: int) -> Object:
        return OverridePolicy.KIND("app-0", spec={"overrideRules": [_rule(str(number))]})

    def policy(number: int) -> Object:
        return PropagationPolicy.KIND("app-0", spec={"conflictResolution": ("Overwrite", "Abort")[number % 2]})

    for what, edit in (("override", override), ("policy", policy)):
        small, large = (_edits(rig, namespace, edit) for namespace in ("one", "many"))
        for figure in small:
            yield f"one {what} edited, {figure}|ms|{one}", small[figure]
            yield f"one {what} edited, {figure}|ms|{many}", large[figure]
    yield f"`fleet preview` of them all|s|{one}", _preview(rig, *_policies("one", 1))
    yield f"`fleet preview` of them all|s|{many}", _preview(rig, *_policies("many", POLICIES))


def _edits(rig: Rig, namespace: str, edit: Callable[[int], Object]) -> dict[str, float]:
    watches, cpu, times = [stopwatch(member, ConfigMap, namespace) for member in rig.members], rig.cpu(), []
    for patch in map(edit, range(EDITS)):
        began = time.monotonic()
        rig.home.kubectl("patch", "-n", namespace, patch.kind, patch.name, "--type=merge", "-p", json.dumps(patch))
        times.append(max(elapsed(began, lambda copy: copy.name == "app-0") for elapsed in watches))
    return {"to both copies": statistics.median(times), "our CPU": (_idle_cpu(rig) - cpu) * 1000 / EDITS}


def _by_size(rig: Rig) -> Results:
    found: dict[str, dict[str, float]] = {}
    for size, length in _SIZES.items():
        watches, cpu, times = [stopwatch(member, ConfigMap, "one") for member in rig.members], rig.cpu(), []
        for number in range(3):
            began, changed = time.monotonic(), _template("one", "app-0", 0, length, f"edit {number}")
            _submit(rig, "replace", changed)
            times.append(max(elapsed(began, _holds(changed["data"]["text"])) for elapsed in watches))
        found[size] = {
            "an edit, to both copies|ms": statistics.median(times),
            "an edit, our CPU|ms": (_idle_cpu(rig) - cpu) * 1000 / len(times),
            "`fleet preview` of an edit|s": _preview(rig, _template("one", "app-0", 0, length, "previewed")),
        }
    for figure in found["1 KB"]:
        yield from ((f"{figure}|{size}", found[size][figure]) for size in _SIZES)


def _holds(text: str) -> Callable[[Object], bool]:
    return lambda copy: copy["data"].get("text") == text


def _quota(rig: Rig) -> float:
    shares = [{"clusterName": name, "hard": {"cpu": "1"}} for name in ("member1", "member2")]
    quota = FederatedResourceQuota.KIND("team", "one", spec={"overall": {"cpu": "2"}, "staticAssignments": shares})
    watches, began = [stopwatch(member, ResourceQuota, "one") for member in rig.members], time.monotonic()
    _submit(rig, "create", quota)
    return max(elapsed(began, bool) for elapsed in watches)


def _policies(namespace: str, number: int) -> Iterator[Object]:
    for name in (f"app-{each}" for each in range(number)):
        selectors = [{"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": {"matchLabels": {"app": name}}}]
        yield OverridePolicy.KIND(name, namespace, spec={"resourceSelectors": selectors, "overrideRules": [_rule("")]})
        yield PropagationPolicy.KIND(name, namespace, spec={"resourceSelectors": selectors})


def _rule(value: str) -> Json:
    return {"overriders": {"annotationsOverrider": [{"operator": "add", "value": {"edit": value}}]}}


def _template(namespace: str, name: str, app: int, length: int = 1000, first_line: str = "") -> Object:
    """`replace` drops the claim from it, as it would from a user's file."""
    text = "\n".join([first_line, *(f"setting-{line:06} = on" for line in range(length // 20))])
    labels = {"app": f"app-{app}", "team": "shop", "tier": "front"}
    return ConfigMap(name, namespace, metadata={"labels": labels}, data={"text": text})


def _as_list(objects: tuple[Object, ...]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def _submit(rig: Rig, verb: str, *objects: Object) -> None:
    rig.home.kubectl(verb, "--validate=false", "-f", "-", stdin=_as_list(objects))


def _preview(rig: Rig, *objects: Object) -> float:
    file = rig.home.folder / "preview.json"
    file.write_text(_as_list(objects))
    return _command(rig, "fleet", "preview", "-f", file)


def _command(rig: Rig, *words: str | Path) -> float:
    began = time.monotonic()
    rig.stack.towline(*words)
    return time.monotonic() - began


def _wait_until_applied(rig: Rig, namespace: str) -> None:
    def applied() -> int:
        return sum(condition_is_true(each, "FullyApplied") for each in rig.hub.list(ResourceBinding.KIND, namespace))

    wait_until(lambda: applied() == TEMPLATES)


def _idle_cpu(rig: Rig) -> float:
    """Our CPU so far, once the statuses and Events that trail a change have stopped adding to it."""
    before = rig.cpu()
    for _ in range(200):
        time.sleep(0.5)
        if (after := rig.cpu()) - before < 0.025:
            return after
        before = after
    raise TimeoutError("the fleet did not come to rest")


if __name__ == "__main__":
    main(run)
