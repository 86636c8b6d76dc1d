"""Windows, versions, settings, and what makes a Plan invalid."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.plans.samples import DEFAULTS, node, plan, target
from towline import Failure
from towline.tasks.plans.api import Window
from towline.tasks.plans.channel import version_in
from towline.tasks.plans.nodes import completion_labels
from towline.tasks.plans.settings import PlanSettings, plan_settings
from towline.tasks.plans.versions import is_older
from towline.tasks.plans.window import Hours

STABLE = "https://update.example/channels/stable"
NINE_TO_FIVE = {"days": ["mon"], "startTime": "9:00", "endTime": "17:00"}


@pytest.mark.parametrize(
    ("days", "start", "end", "zone", "moment", "is_open"),
    [
        (["sa"], "8:00", "08:00:30", None, "2027-01-02T08:00:00Z", True),
        (["sa"], "8:00", "08:00:30", None, "2027-01-02T08:00:30.999Z", True),
        (["sa"], "8:00", "08:00:30", None, "2027-01-02T08:00:31Z", False),
        (["sa"], "8:00", "08:00:30", None, "2027-01-02T07:59:59Z", False),
        (["6"], "08:00pm", "21", None, "2027-01-02T20:30:00Z", True),
        ([0], "12am", "12pm", "", "2027-01-03T00:00:00Z", True),
        ([" Saturday "], "08pm", "9 PM", "utc", "2027-01-02T21:00:00Z", True),
        (["sat"], "22:00", "02:00", None, "2027-01-02T01:00:00Z", True),
        (["sat"], "22:00", "02:00", None, "2027-01-02T23:00:00Z", True),
        (["sat"], "22:00", "02:00", None, "2027-01-02T12:00:00Z", False),
        (["sat"], "22:00", "02:00", None, "2027-01-03T01:00:00Z", False),
        (["sun"], "8", "9", "Asia/Tokyo", "2027-01-02T23:30:00Z", True),
        (["sun"], 3, 4, "europe/berlin", "2027-03-28T01:30:00Z", True),
        ([], "0:00", "23:59:59", None, "2027-01-02T12:00:00Z", False),
    ],
)
def test_when_a_window_is_open(days, start, end, zone, moment, is_open):
    hours = Hours.of(Window(days=days, start_time=start, end_time=end, time_zone=zone))
    assert hours.include(datetime.fromisoformat(moment)) == is_open


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"window": NINE_TO_FIVE | {"days": ["funday"]}}, "spec.window: days: 'funday'"),
        ({"window": NINE_TO_FIVE | {"days": [7]}}, "spec.window: days: 7"),
        ({"window": NINE_TO_FIVE | {"endTime": "24:00"}}, "spec.window: endTime: '24:00'"),
        ({"window": NINE_TO_FIVE | {"endTime": "13pm"}}, "spec.window: endTime: '13pm'"),
        ({"window": {"days": ["mon"], "endTime": "9"}}, "spec.window: startTime is missing"),
        ({"window": NINE_TO_FIVE | {"timeZone": "../etc/passwd"}}, "spec.window: timeZone"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}, "'in' is not an operator"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "In on a needs values"),
        ({"nodeSelector": {"matchLabels": {"a": "b" * 64}}}, "at most 63"),
        ({"nodeSelector": {"matchLabels": {"a b": "c"}}}, "'a b' is not a valid label key"),
        ({"drain": {"podSelector": {"matchLabels": {"a": "b,c"}}}}, "spec.drain.podSelector"),
        ({"drain": {"deleteLocalData": True, "deleteEmptydirData": True}}, "keep only deleteEmptydirData"),
        ({"drain": {"timeout": "60"}}, "spec.drain: '60' is not a duration"),
        ({"postCompleteDelay": "-1s"}, "spec.postCompleteDelay: -1s is negative"),
        ({"postCompleteDelay": "9" * 200 + "h"}, "more than a year"),
        ({"postCompleteLabels": {"a": "$(OTHER)"}}, "'a=$(OTHER)' is not a valid label"),
        ({"secrets": [{"name": "absent"}]}, "the Secret 'absent' does not exist"),
        ({"version": None, "channel": "file:///etc/passwd"}, "spec.channel"),
        ({"version": None, "channel": "http://a/b\r\nX: y"}, "spec.channel"),
        ({"upgrade": {"image": " "}}, "spec.upgrade.image"),
        ({"dependsOn": ["os"]}, "os -> os"),
        ({"dependsOn": ["other"]}, "os -> other -> os"),
        ({"metadata": {"annotations": {"upgrade.cattle.io/digest": "status.applying"}}}, "would never end"),
        ({"metadata": {"name": "a" * 64}}, "metadata.name"),
    ],
)
def test_an_invalid_plan_names_its_fault_and_keeps_its_hash(spec, cause):
    status = {"latestVersion": "v1", "latestHash": "old"}
    found = target(plan(status=status, **spec), plans=[plan("other", dependsOn=["os"])])
    assert (found.validated.status, found.usable, found.version, found.hash) == (False, False, "v1", "old")
    assert cause in found.validated.message


@pytest.mark.parametrize(("version", "cause"), [(None, "set spec.version or spec.channel"), ("v 1", "'v 1' cannot be")])
def test_a_plan_without_a_usable_version_is_unresolved(version, cause):
    found = target(plan(version=version))
    assert (found.resolved[:2], found.hash) == ((False, "Error"), "")
    assert cause in found.resolved.message


def test_completion_labels_are_expanded_once():
    given = plan(postCompleteLabels={"a": "$(LATEST_VERSION)-$(LATEST_HASH)", "b": "$$(LATEST_HASH) $(X) $"})
    expected = {"a": "v2-abc", "b": "$(LATEST_HASH) $(X) $", "plan.upgrade.cattle.io/os": "abc"}
    assert completion_labels(given, "v2", "abc") == expected


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("location", ["https://x.example/tag/v1.30.2%2Bk3s1?a=b/c#d", "../v1.30.2+k3s1/"])
def test_every_redirect_names_the_version(code, location):
    assert version_in(STABLE, code, location, None) == "v1.30.2-k3s1"


def test_without_a_redirect_the_url_is_the_version():
    assert version_in("https://x.example/tag/v1.2+a?b", 200, "/ignored", None) == "v1.2-a"
    assert version_in(STABLE, 200, None, "stable") == "stable"
    assert version_in(STABLE, 302, "/releases/bookworm", None) == "bookworm"


@pytest.mark.parametrize(
    ("code", "location", "cause"),
    [
        (404, None, "status 404"),
        (302, None, "no Location"),
        (302, "/", "'' cannot be"),
        (302, "/a%20b", "'a b' cannot be"),
        (302, "/" + "9" * 64, "cannot be"),
        (301, "https://moved.example/channels/stable", "its own name"),
        (200, None, "its own name"),
    ],
)
def test_answers_that_name_no_version(code, location, cause):
    with pytest.raises(ValueError, match=cause):
        version_in(STABLE, code, location, "v1")


ASCENDING = [
    "login",
    "v1.9.9",
    "v1.26.3+k3s1",
    "v1.36.3-rc1+k3s1",
    "v1.36.3-rc2+k3s1",
    "v1.36.3+k3s1",
    "v1.36.3-k3s10",
    "2",
]


@given(st.sampled_from(ASCENDING), st.sampled_from(ASCENDING))
def test_the_order_of_versions(one, other):
    assert is_older(one, other) == (ASCENDING.index(one) < ASCENDING.index(other))


@pytest.mark.parametrize("pair", [("bionic", "focal"), ("1.2", "v1.2.0"), ("1.2-9fe01", "1.2-abc12")])
def test_versions_without_an_order_are_no_downgrade(pair):
    assert not is_older(*pair)
    assert not is_older(*reversed(pair))


def test_a_new_plan_does_not_downgrade_what_k3s_nodes_already_run():
    def resolved(offered, **spec):
        status = {"channel": {"url": STABLE, "polledAt": "2027-01-02T00:00:00Z", "version": offered}}
        given = plan(version=None, channel=STABLE, status=status, **spec)
        return target(given, nodes=[node(kubelet="v1.36.3+k3s1")]).resolved

    assert resolved("v1.26.3-k3s1").reason == "Downgrade"
    assert "v1.36.3+k3s1, which n1 runs" in resolved("v1.26.3-k3s1").message
    assert resolved("v1.26.3-k3s1", allowDowngrade=True).status
    assert resolved("v1.36.3-k3s1").status
    assert resolved("v0.10.0").status


def test_settings_are_read_as_people_type_them(monkeypatch):
    typed = {"JOB_BACKOFF_LIMIT": " 99\r", "JOB_IMAGE_PULL_POLICY": "always", "JOB_PRIVILEGED": "False"}
    for name, value in (typed | {"PLAN_POLLING_INTERVAL": "1h", "CONTROLLER_DEBUG": "true"}).items():
        monkeypatch.setenv(f"SYSTEM_UPGRADE_{name}", value)
    found = PlanSettings()
    assert (found.job_backoff_limit, found.job_image_pull_policy) == (99, "Always")
    assert (found.job_privileged, found.plan_polling_interval) == (False, 3600)


@pytest.mark.parametrize(
    ("name", "value"), [("JOB_BACKOFF_LIMIT", "many"), ("PLAN_POLLING_INTERVAL", "1m"), ("PLAN_POLLING_INTERVAL", "5")]
)
def test_an_unusable_setting_is_logged_and_defaulted(monkeypatch, caplog, name, value):
    monkeypatch.setenv(f"SYSTEM_UPGRADE_{name}", value)
    assert getattr(PlanSettings(), name.lower()) == getattr(DEFAULTS, name.lower())
    assert f"SYSTEM_UPGRADE_{name}={value}" in caplog.text


@pytest.mark.parametrize("value", ["*", "a,b"])
def test_the_namespace_has_no_fallback(monkeypatch, value):
    monkeypatch.setenv("SYSTEM_UPGRADE_CONTROLLER_NAMESPACE", value)
    with pytest.raises(Failure, match="SYSTEM_UPGRADE_CONTROLLER_NAMESPACE"):
        plan_settings.__wrapped__()
