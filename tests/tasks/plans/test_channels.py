"""Channels, against a local HTTP server."""

import pytest

from towline import Namespace
from towline.tasks.plans import channel as asking


def backdate(plan):
    patch = {"status": {"channel": {"polledAt": "2020-01-01T00:00:00Z"}}}
    plan.hub.patch(plan.object, patch, subresource="status", guard=False)


def follow(plan, nodes, channel):
    channel.offer("v1.0.0%2Bk3s1")
    plan.create(nodes[:1], version=None, channel=channel.url, suspend=True).wait_for("Channel", type="LatestResolved")
    channel.offer("v1.1.0")


def test_a_channel_is_asked_once_in_an_interval_and_at_once_when_its_url_changes(hub, stack, plan, nodes, channel):
    follow(plan, nodes, channel)
    assert "not due" in stack.towline("enqueue", "PollChannel", plan.key, "--wait").stdout
    assert (plan.status["latestVersion"], len(channel.requests)) == ("v1.0.0-k3s1", 1)
    plan.edit(channel=f"{channel.url}?again")
    plan.wait(lambda: plan.status["latestVersion"] == "v1.1.0")
    first, second = channel.requests
    assert first["X-SUC-Cluster-ID"] == hub.get(Namespace, "kube-system").uid
    assert (first["X-SUC-Latest-Version"], second["X-SUC-Latest-Version"]) == (None, "v1.0.0-k3s1")

    plan.edit(version="v0.9", channel=channel.url)
    plan.wait_for("Version", type="LatestResolved")
    assert (plan.status["latestVersion"], len(channel.requests)) == ("v0.9", 2)


@pytest.mark.long
def test_beat_polls_when_the_interval_has_passed(plan, nodes, channel):
    follow(plan, nodes, channel)
    backdate(plan)
    plan.wait(lambda: plan.status["latestVersion"] == "v1.1.0")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.0 503 Busy\r\n\r\n", "status 503"),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>Please log in</html>", "its own name"),
        (b"HTTP/1.0 302 Found\r\nLocation: /\xff;%0areboot\r\n\r\n", "cannot be a label value"),
        (b"\x00\x01nonsense", "the request failed"),
    ],
)
def test_a_channel_that_answers_nonsense_is_named_and_starts_no_job(plan, nodes, channel, reply, cause):
    follow(plan, nodes, channel)
    before, channel.reply = plan.status["latestHash"], reply
    plan.edit(channel=f"{channel.url}?token=hunter22", suspend=False)
    assert "hunter22" not in plan.wait_for("Error", cause, "LatestResolved")
    assert (plan.status["latestHash"], plan.condition()["reason"], plan.jobs()) == (before, "NotReady", [])
    assert cause in plan.wait_events("ResolveFailed")["ResolveFailed"].message


def test_a_poll_has_a_deadline(hub, channel, monkeypatch):
    monkeypatch.setattr(asking, "TIMEOUT_SECONDS", 1)
    assert "did not answer within 1 s" in asking.poll(hub, channel.url, None).error


@pytest.mark.long
def test_a_channel_that_hangs_is_named_stalls_nothing_and_is_asked_again(new_plan, nodes, channel):
    hanging = new_plan().create(nodes[:1], version=None, channel=channel.url)
    hanging.wait(lambda: channel.requests)
    new_plan().create(nodes[1:2]).wait_for("Complete")
    hanging.wait_for("Error", "did not answer within 10 s", "LatestResolved")
    assert not hanging.jobs()
    channel.offer("v3")
    hanging.wait_for("Complete")
