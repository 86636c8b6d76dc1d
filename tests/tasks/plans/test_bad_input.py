"""A Plan that cannot be right is named in a condition, and starts no Job."""

import pytest

from towline import ApiError

WINDOW = {"days": ["mon"], "startTime": "8:00", "endTime": "9:00"}


@pytest.mark.parametrize(
    ("spec", "reason", "cause"),
    [
        ({"window": WINDOW | {"startTime": "25:00"}}, "NotReady", "startTime: '25:00' is not a time"),
        ({"window": WINDOW | {"timeZone": "Mars/Olympus"}}, "NotReady", "'Mars/Olympus' is not an IANA time zone"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}, "SelectNodesFailed", "'Is'"),
        ({"drain": {"podSelector": {"matchLabels": {"a": "b c"}}}}, "NotReady", "spec.drain.podSelector"),
        ({"secrets": [{"name": "../other"}]}, "NotReady", "the Secret '../other' does not exist"),
    ],
)
def test_an_invalid_spec(plan, nodes, spec, reason, cause):
    plan.create(nodes, **spec).wait_for(reason, cause)
    assert (plan.condition("Validated")["status"], plan.jobs()) == ("False", [])
    assert cause in plan.wait_events("ValidateFailed")["ValidateFailed"].message


def test_a_closed_window_waits_and_an_open_one_starts(plan, nodes):
    plan.create(nodes, window=WINDOW | {"days": []}).wait_for("Waiting", "window")
    assert not plan.jobs()
    plan.wait_events("Waiting")
    plan.edit(window={"days": list(range(7)), "startTime": "0:00", "endTime": "23:59:59"})
    plan.wait(plan.jobs)


def test_a_job_that_the_server_refuses_is_reported_until_the_plan_is_mended(plan, nodes):
    plan.create(nodes[:1], upgrade={"image": "example/os", "resources": {"limits": {"cpu": "-1"}}})
    plan.wait_for("Error", "resources.limits[cpu]")
    assert not plan.jobs()
    plan.wait_events("SyncFailed")
    plan.edit(upgrade={"resources": {"limits": {"cpu": "1"}}})
    assert plan.wait(plan.jobs)[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1"}
    plan.wait(lambda: plan.condition()["reason"] != "Error")


def test_a_plan_past_a_limit_is_refused(plan, nodes):
    with pytest.raises(ApiError, match=r"spec\.secrets"):
        plan.create(nodes, secrets=[{"name": "s"}] * 101)
