"""`towline enqueue` chooses only the objects that its task would act on."""

import json

import pytest

from towline import ConfigMap
from towline.lab import Broker
from towline.testing import run_towline

MODULE = """
from towline import ConfigMap, controller

controller("Pick", ConfigMap, labels={"picked": "yes"})(lambda config_map, ctx: None)
"""


@pytest.fixture
def enqueue(lab, hub, namespace, tmp_path):
    (tmp_path / "picky.py").write_text(MODULE)
    for name, picked, team in (("both", "yes", "red"), ("picked", "yes", "blue"), ("red", "no", "red")):
        hub.create(ConfigMap(name, namespace, metadata={"labels": {"picked": picked, "team": team}}))
    broker = Broker(tmp_path)
    env = lab.env | {"TOWLINE_FAMILIES": "", "TOWLINE_INCLUDE": "picky.py", "TOWLINE_BROKER_URL": broker.url}
    yield lambda *args, **settings: run_towline(
        "enqueue", "Pick", "-n", namespace, "-o", "json", *args, env=env | settings, cwd=tmp_path, check=False
    )
    broker.stop()


def test_objects_that_the_task_leaves_alone_are_not_enqueued(enqueue, namespace):
    assert set(json.loads(enqueue("--all").stdout)) == {f"{namespace}/both", f"{namespace}/picked"}
    assert set(json.loads(enqueue("--selector", "team=red").stdout)) == {f"{namespace}/both"}
    assert f"leaves {namespace}/red alone, as it is not labelled picked=yes" in enqueue("red").stderr
    assert "no object matches" in enqueue("--all", TOWLINE_NAMESPACES="elsewhere").stderr
