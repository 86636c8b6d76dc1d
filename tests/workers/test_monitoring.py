"""Metrics add up across processes, health checks notice deafness, and logs are JSON."""

import json
import re
import urllib.error
import urllib.request

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.workers.rig import ROOT, Rig
from towline.lab import free_port
from towline.testing import wait_until


@pytest.fixture(scope="module")
def watched(lab, module_namespace, tmp_path_factory):
    """Two workers, one of them prefork, with every process given the same port."""
    env = {"TOWLINE_METRICS_PORT": str(free_port())}
    with Rig(lab, module_namespace, tmp_path_factory.mktemp("metrics"), env=env, beat=True) as rig:
        rig.stack.start("worker", "--pool=prefork", "--concurrency=2")
        yield rig


def fetch(process, path):
    port = re.search(r'"port":(\d+)', process.output())[1]
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def samples(rig):
    pages = (fetch(process, "/metrics")[1] for process in rig.stack.processes)
    return [sample for page in pages for family in text_string_to_metric_families(page) for sample in family.samples]


def test_counts_are_right_across_replicas_and_prefork_children(watched):
    for number in range(20):
        watched.create(f"p{number}", seconds=0.2)
    watched.create("bad", outcome="terminal")
    watched.idle()
    ended = [entry for entry in watched.journal() if (entry["task"], entry["edge"]) == ("SyncProbe", "end")]
    assert len({entry["pid"] for entry in ended}) >= 2

    def total(name):
        return sum(
            each.value for each in samples(watched) if (each.name, each.labels.get("controller")) == (name, "SyncProbe")
        )

    wait_until(lambda: total("controller_runtime_reconcile_total") == len(ended))
    assert total("controller_runtime_reconcile_time_seconds_count") == len(ended)
    assert total("controller_runtime_terminal_reconcile_errors_total") == total("towline_failing_keys") == 1
    assert total("controller_runtime_max_concurrent_reconciles") == 4 + 2


def test_every_metric_in_the_dashboard_and_the_alerts_exists(watched):
    watched.idle()
    panels = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
    rules = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]] + [rule["expr"] for rule in rules]
    used = set(re.findall(r"(?<![\w$])[a-z]+(?:_[a-z]+)+\b(?!\()", " ".join(queries)))
    assert len(used) >= 12
    wait_until(
        lambda: not used - {each.name for each in samples(watched)},
        show=lambda: used - {e.name for e in samples(watched)},
    )


def test_a_run_is_logged_as_json_with_task_key_and_attempt(watched):
    watched.create("logged", value=3)
    watched.ready("logged")
    line = wait_until(lambda: re.search(r"^.*/logged.*$", watched.stack.logs(), re.MULTILINE))[0]
    wanted = {"task": "SyncProbe", "key": watched.key("logged"), "attempt": 1, "event": "saw 3"}
    assert json.loads(line).items() >= wanted.items()


def test_a_worker_that_hears_nothing_is_unhealthy_but_a_dead_broker_only_makes_it_unready(watched):
    stack = watched.stack
    for process in stack.processes:
        wait_until(lambda: fetch(process, "/healthz") == fetch(process, "/readyz") == (200, "ok"))  # noqa: B023
    with stack.broker.client() as broker:
        # It can still talk to the broker, but nothing that is broadcast reaches it.
        broker.execute_command("ACL", "SETUSER", "default", "-psubscribe", "-subscribe")
        broker.client_kill_filter(_type="pubsub")
    wait_until(
        lambda: fetch(stack.workers[0], "/healthz") == (503, "the worker does not hear messages from the broker")
    )
    stack.broker.stop()
    assert [fetch(stack.watchers[0], path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
