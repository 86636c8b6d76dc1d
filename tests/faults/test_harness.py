"""The crash sweep passes a safe controller, and catches unsafe ones at the very write that they get wrong."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.faults.soak_script import script
from towline import ConfigMap, Kind
from towline.testing import CrashSweep, SweepFailed, wait_until
from towline.testing.journal import FAULTS, Point
from towline.testing.states import comparable
from towline.testing.sweep_report import Report, Result

Order = Kind("faults.towline.dev/v1", "Order", "orders")
CREATE, STATUS = "SendReceipt POST configmaps", "SendReceipt PATCH orders/status"


def order(hub, namespace, style, trial):
    def state():
        return {"receipts": sum(each.name.startswith(trial.name) for each in hub.list(ConfigMap, namespace))}

    with trial.step("order", state):
        made = hub.create(Order(trial.name, namespace, spec={"style": style}))
        wait_until(lambda: hub.get(Order, made.key)["status"]["receipt"])


def nameless(trial):
    with trial.step("nothing", dict):
        pass


@pytest.fixture(scope="module")
def sweeps(lab, hub, module_namespace, tmp_path_factory):
    """They run together, so that their waits for killed workers overlap."""
    record = tmp_path_factory.mktemp("sweep") / "record.jsonl"
    Report(record).add(Result(Point("order", CREATE, 1, "killed"), "converged", "from an earlier run"))
    include = [Path(__file__).with_name("controllers.py")]
    with CrashSweep(lab, include=include, namespaces=[module_namespace], beat=False) as sweep:
        scenario = partial(partial, order, hub, module_namespace)
        with ThreadPoolExecutor(5) as pool:
            yield {
                "safe": pool.submit(sweep.run, scenario("safely")),
                "resumed": pool.submit(sweep.run, scenario("safely"), record=record),
                "twice": pool.submit(sweep.run, scenario("under_a_new_name_each_time")),
                "never": pool.submit(sweep.run, scenario("after_saying_so"), patience=2),
                "nameless": pool.submit(sweep.run, nameless),
                "record": record,
            }


def points(report, outcome):
    return {(result.point.write, result.point.fault) for result in report.having(outcome)}


def both_faults(*writes):
    return {(write, fault) for write in writes for fault in FAULTS}


def test_a_safe_controller_converges_after_both_faults_at_each_write(sweeps):
    report = sweeps["safe"].result()
    assert points(report, "converged") == both_faults(CREATE, STATUS)
    assert {result.point.fault for result in report.results.values() if result.resumed} == {"killed"}


@pytest.mark.parametrize(
    ("case", "fatal", "harmless", "words"),
    [
        ("twice", CREATE, STATUS, "created configmaps 2 times, where a fault-free run does so 1 times"),
        ("never", STATUS, CREATE, '-  "receipts": 1\n+  "receipts": 0'),
    ],
)
def test_an_unsafe_controller_is_caught(sweeps, case, fatal, harmless, words):
    with pytest.raises(SweepFailed, match="2 of 4 crash points failed") as caught:
        sweeps[case].result()
    report = caught.value.report
    assert (points(report, "failed"), points(report, "converged")) == (both_faults(fatal), both_faults(harmless))
    assert all(words in result.detail for result in report.having("failed"))


def test_a_sweep_resumes_from_its_record(sweeps):
    sweeps["resumed"].result()
    details = [result.detail for result in Report(sweeps["record"]).having("converged")]
    assert details == ["from an earlier run", "", "", ""]


def test_a_sweep_that_sees_no_write_does_not_pass(sweeps):
    with pytest.raises(AssertionError, match="No write was seen"):
        sweeps["nameless"].result()


def test_states_differ_only_in_what_a_rerun_should_repeat():
    def state(name, digit, order, replicas=1):
        metadata = {"name": name, "uid": "-".join(digit * n for n in (8, 4, 4, 4, 12)), "resourceVersion": digit}
        conditions = [{"type": each, "lastTransitionTime": f"2027-01-01T00:00:0{digit}Z"} for each in order]
        return comparable({"metadata": metadata, "replicas": replicas, "conditions": conditions}, [name])

    assert state("first", "1", "AB") == state("second", "2", "BA") != state("second", "2", "BA", replicas=2)


def test_a_soak_is_replayed_by_its_seed():
    assert script(7, 1200) == script(7, 1200) != script(8, 1200)
