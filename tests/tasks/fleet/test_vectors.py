"""Expected results from Karmada's own unit tests, which are kept outside the project."""

import json
from pathlib import Path

import pytest

from tests.tasks.fleet.shapes import AGGREGATED, DYNAMIC, binding, counts, decide, member
from towline import Object
from towline.tasks.fleet.api import ClusterPropagationPolicy
from towline.tasks.fleet.api.override import Overriders
from towline.tasks.fleet.hub import Hub
from towline.tasks.fleet.policies.choice import choose
from towline.tasks.fleet.rendering.overriders import apply_overriders

FILE = Path(__file__).parents[4] / "shared/data/fleet-vectors.json"
VECTORS = json.loads(FILE.read_text())["vectors"] if FILE.exists() else []


def divide(given):
    entries = [
        {"targetCluster": {"clusterNames": entry["clusterNames"]}, "weight": entry["weight"]}
        for entry in given.get("staticWeightList") or ()
    ]
    static = {"weightPreference": {"staticWeightList": entries}} if entries else {}
    scheduling = {"StaticWeight": static, "DynamicWeight": DYNAMIC, "Aggregated": AGGREGATED}[given["strategy"]]
    members = [member(candidate["name"], candidate.get("free", 0)) for candidate in given["candidates"]]
    wanted = binding({"replicaScheduling": scheduling}, given["replicas"], given["previous"], replicaRequirements={})
    decision = decide(wanted, members)
    return {"error": decision.error.reason} if decision.error else {"clusters": counts(decision)}


def pick_policy(given):
    policies = [ClusterPropagationPolicy.parse({"metadata": {"name": p["name"]}, "spec": p}) for p in given["policies"]]
    winner = choose(Object(given["resource"]), policies, Hub()).policy
    return {"winner": winner and winner.name}


def override(given):
    version = {"Job": "batch/v1", "Pod": "v1", "Deployment": "apps/v1"}[given["object"]["kind"]]
    obj = {"apiVersion": version, **given["object"]}
    apply_overriders(obj, Overriders.parse(given["overriders"]))
    del obj["apiVersion"]
    return {"object": obj}


@pytest.mark.skipif(not VECTORS, reason="Karmada's test vectors are not beside this checkout")
@pytest.mark.parametrize("vector", VECTORS or [{"id": "absent"}], ids=lambda vector: vector["id"])
def test_the_result_is_karmadas(vector):
    run = {"divide": divide, "pickPolicy": pick_policy, "override": override}[vector["op"]]
    assert run(vector["input"]) == vector["expect"]
