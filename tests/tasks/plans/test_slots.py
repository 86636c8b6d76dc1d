"""Who gets a slot, and when it is freed: the pure decision, played forward over a model of a cluster."""

import itertools
from datetime import timedelta
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.plans.samples import DEFAULTS, NOW, end, job, node, plan, stored, target
from towline import condition, timestamp
from towline.tasks.plans import cordons, report
from towline.tasks.plans.outcomes import ending
from towline.tasks.plans.rollout import decide
from towline.tasks.plans.snapshot import Snapshot
from towline.tasks.plans.wake_plans import is_at_rest

LABEL = "plan.upgrade.cattle.io/os"
NOON = {"days": ["sat"], "startTime": "12:00", "endTime": "12:01"}


class World:
    def __init__(self, count=3, **spec):
        self.spec, self.status, self.annotations, self.others = spec, {}, {}, []
        self.nodes = {f"n{number}": node(f"n{number}") for number in range(count)}
        self.jobs, self.now, self._uids = [], NOW, itertools.count()

    @property
    def plan(self):
        return plan(status=self.status, metadata={"annotations": self.annotations}, **self.spec)

    def sync(self):
        given, nodes = self.plan, list(self.nodes.values())
        found = target(given, plans=self.others, nodes=nodes)
        others = {other.name: other.raw for other in self.others}
        seen = Snapshot(given, found, nodes, list(self.jobs), others, self.now, DEFAULTS)
        step = decide(seen)
        for each in step.delete:
            if ending(each):
                self.jobs.remove(each)
            else:
                each["metadata"]["deletionTimestamp"] = timestamp(self.now)
        for slot in step.finish:
            self.nodes[slot.name].labels[LABEL] = found.hash
        for each in step.start.values():
            if each.uid:
                each["spec"]["parallelism"] = 1
            else:
                assert each.name not in [other.name for other in self.jobs]
                self.jobs.append(stored(each, str(next(self._uids)), self.now))
        self.status, self.annotations = report.status_of(seen, step), {}
        self.complete = report.conditions_of(seen, step)["Complete"]
        return step

    @property
    def running(self):
        return [each for each in self.jobs if not ending(each)]

    @property
    def applying(self):
        return self.status.get("applying", [])

    def end(self, *how):
        end(self.running[0], *how, at=self.now)
        return self.sync()

    def reap(self):
        self.jobs = [each for each in self.jobs if not each.deleting]


def test_nodes_take_turns_in_the_order_of_their_digests():
    world, order = World(6), []
    while world.sync().start:
        order += world.applying
        end(world.running[0])
    hash = world.status["latestHash"]
    assert order == sorted(world.nodes, key=lambda name: sha256(f"uid-{name}plan-uid{hash}".encode()).hexdigest())
    assert world.complete.status
    assert world.status["progress"] == {"total": 6, "done": 6, "waiting": 0, "failed": 0, "disabled": 0}


def test_done_disabled_and_nameless_nodes_get_no_turn_but_unready_ones_do():
    world = World(4, concurrency=9)
    world.nodes["n0"].labels[LABEL] = target(world.plan).hash
    world.nodes["n1"].labels[LABEL] = "disabled"
    del world.nodes["n2"].labels["kubernetes.io/hostname"]
    world.nodes["n3"] = node("n3", {LABEL: "older"}, ready=False)
    assert list(world.sync().start) == ["n3"]


@pytest.mark.parametrize(
    ("spec", "status", "message"),
    [
        ({"nodeSelector": None}, True, "selects no node"),
        ({"concurrency": 0}, False, "spec.concurrency is 0"),
        ({"suspend": True}, False, "spec.suspend"),
        ({"dependsOn": ["absent"]}, False, "absent, which does not exist"),
        ({"window": NOON | {"days": ["sun"]}}, False, "Sun 12:00:00-12:01:00 UTC"),
        ({"window": NOON | {"days": []}}, False, "never opens"),
    ],
)
def test_a_plan_that_starts_nothing_says_why(spec, status, message):
    world = World(**spec)
    assert not world.sync().start
    assert world.complete.status is status
    assert message in world.complete.message


def test_a_rollout_waits_for_its_window_and_then_runs_past_it():
    world = World(window=NOON)
    world.now -= timedelta(seconds=20)
    assert world.sync().timers == [20]
    world.now = NOW
    assert world.sync().start
    world.now += timedelta(hours=5)
    assert world.end().start


def test_a_failed_node_does_not_keep_the_window_open_for_a_later_version():
    world = World(window=NOON)
    [name] = world.sync().start
    world.end("Failed")
    world.now += timedelta(days=1)
    world.spec["version"] = "v3"
    assert list(world.sync().start) == [name]
    assert not world.end().start
    assert "waiting for the window" in world.complete.message
    world.now += timedelta(days=6)
    assert world.sync().start


def test_lowering_concurrency_takes_no_slot_away():
    world = World(4, concurrency=3)
    world.sync()
    world.spec["concurrency"] = 1
    assert [(len(world.applying), world.end().start) for _ in range(2)] == [(3, {}), (2, {})]
    assert world.end().start


def test_a_slot_outlasts_the_delay_an_unready_node_and_its_own_job():
    world = World(postCompleteDelay="90s")
    [name] = world.sync().start
    step = world.end()
    assert (step.timers, step.finish, step.needs_cordon(name)) == ([90], [], False)
    world.now += timedelta(hours=1)
    world.jobs, world.nodes[name] = [], node(name, ready=False)
    assert not world.sync().start
    assert "waiting for the node to be Ready" in world.complete.message
    world.nodes[name] = node(name)
    assert [slot.name for slot in world.sync().finish] == [name]


def test_a_node_that_its_upgrade_deselects_is_still_labelled():
    world = World(1, nodeSelector={"matchLabels": {"kubernetes.io/hostname": "n0"}})
    world.sync()
    world.nodes["n0"].labels["kubernetes.io/hostname"] = "renamed"
    assert world.end().finish


def test_a_new_version_stops_the_job_before_its_successor_starts():
    world = World()
    [name] = world.sync().start
    world.spec["version"] = "v3"
    step = world.sync()
    assert (len(step.delete), step.start, world.applying) == (1, {}, [name])
    world.reap()
    assert world.sync().start[name].labels["upgrade.cattle.io/version"] == "v3"


def test_a_new_hash_lets_the_running_job_end_and_does_not_count_it():
    world = World(1)
    world.sync()
    world.spec["serviceAccountName"] = "other"
    step = world.sync()
    assert (step.delete, step.start) == ([], {})
    step = world.end()
    assert (step.finish, list(step.start)) == ([], ["n0"])


def test_a_retained_job_does_not_answer_for_a_later_turn():
    world = World(1)
    world.sync()
    world.end()
    del world.nodes["n0"].labels[LABEL]
    step = world.sync()
    assert (step.finish, len(step.delete), list(step.start)) == ([], 1, ["n0"])


def test_a_node_that_opts_out_keeps_others_waiting_until_its_pod_has_stopped():
    world = World()
    [name] = world.sync().start
    world.nodes[name].labels[LABEL] = "disabled"
    step = world.sync()
    assert (len(step.delete), step.start, step.needs_cordon(name)) == (1, {}, True)
    world.nodes[name] = node(name, {LABEL: "disabled"}, ready=False)
    assert world.sync().start


def test_the_job_of_a_deleted_node_goes():
    world = World()
    [name] = world.sync().start
    del world.nodes[name]
    step = world.sync()
    assert (len(step.delete), len(step.start)) == (1, 1)


@pytest.mark.parametrize(
    "fault",
    [{"nodeSelector": {"matchLabels": {"a b": ""}}}, {"secrets": [{"name": "gone"}]}, {"postCompleteDelay": "x"}],
)
def test_a_bad_edit_neither_stops_a_job_nor_forgets_its_success(fault):
    world = World()
    [name] = world.sync().start
    world.spec |= fault
    for step in (world.sync(), world.end()):
        assert (step.delete, step.start, world.applying) == ([], {}, [name])
    world.spec = {}
    assert [slot.name for slot in world.sync().finish] == [name]


def test_a_failed_node_runs_again_only_if_asked_or_if_its_job_would_differ():
    world = World()
    [name] = world.sync().start
    world.end("Failed", "BackoffLimitExceeded")
    world.now += timedelta(days=1)
    world.spec["deadlineRetries"] = 9
    world.annotations = {"plans.towline.dev/retry": "another"}
    assert not world.sync().start
    world.annotations = {"plans.towline.dev/retry": f"another, {name.upper()}"}
    assert list(world.sync().start) == [name]
    world.end("Failed", "BackoffLimitExceeded")
    world.spec["upgrade"] = {"image": "mended"}
    assert list(world.sync().start) == [name]
    assert world.status["nodes"][0]["attempt"] == 3


def test_a_job_that_ran_out_of_time_is_retried_twice_after_a_pause():
    world, retried = World(), []
    world.sync()
    for _ in range(3):
        assert not world.end("Failed", "DeadlineExceeded").start
        world.now += timedelta(seconds=900)
        retried.append(bool(world.sync().start))
    assert retried == [True, True, False]


def test_a_job_without_a_slot_goes_first_if_there_is_room_and_is_deleted_if_not():
    world = World(4, concurrency=2)
    world.jobs = [stored(job(world.plan, each), name) for name, each in list(world.nodes.items())[1:]]
    world.jobs[0]["spec"]["parallelism"] = world.jobs[1]["spec"]["parallelism"] = 0
    step = world.sync()
    assert list(step.adopt) == ["n3"]
    assert {*step.start, *(each.uid for each in step.delete)} == {"n1", "n2"}
    assert len(step.start) == 1


def test_nodes_that_share_a_short_name_or_a_hostname_get_jobs_of_their_own():
    world = World(0, concurrency=4)
    world.nodes = {name: node(name) for name in ("10.0.0.1", "10.0.0.2")}
    world.nodes |= {name: node(name, {"kubernetes.io/hostname": "localhost"}) for name in ("a", "b" * 70)}
    for name, made in world.sync().start.items():
        [[term]] = made["spec"]["template"]["spec"]["affinity"]["nodeAffinity"].popitem()[1].values()
        assert term["matchFields"] == [{"key": "metadata.name", "operator": "In", "values": [name]}]
    for each in world.jobs:
        end(each)
    assert len(world.sync().finish) == 4


def test_a_windows_node_needs_its_kubectl_image():
    world = World(0)
    world.nodes["w"] = node("w", {"kubernetes.io/os": "windows"})
    assert not world.sync().slots
    assert world.complete.reason == "ValidationFailed"
    assert "SYSTEM_UPGRADE_JOB_KUBECTL_IMAGE_WINDOWS" in world.complete.message


def servers(version, *, generation=1, selects=None):
    status = {"latestVersion": version, "latestHash": "h", "observedGeneration": 1}
    status["conditions"] = [{"type": "Complete", "status": "True"}]
    return plan("servers", status=status, metadata={"generation": generation}, nodeSelector=selects)


@pytest.mark.parametrize(
    ("other", "starts"),
    [
        (servers("v1.31.0-k3s1"), True),
        (servers("v0.1"), True),
        (servers("v1.30.0-k3s1"), False),
        (servers("v1.31.0-k3s1", generation=2), False),
        (servers("v1.31.0-k3s1", selects={}), False),
    ],
)
def test_agents_do_not_trust_a_stale_complete(other, starts):
    world = World(version="v1.31.0+k3s1", dependsOn=["servers"])
    world.others = [other]
    assert bool(world.sync().start) == starts


def test_an_agent_that_holds_a_slot_does_not_take_a_new_version_before_the_servers():
    world = World(version="v1.30.0+k3s1", dependsOn=["servers"])
    world.others = [servers("v1.30.0-k3s1")]
    world.sync()
    world.end("Failed")
    world.spec["version"] = "v1.31.0+k3s1"
    assert not world.sync().start
    assert "servers, which is at v1.30.0-k3s1" in world.complete.message


def relabel(key, value):
    return lambda world: world.nodes["n0"].labels.update({key: value})


AWAITING = {"dependsOn": ["servers"]}
POOL = {"nodeSelector": {"matchLabels": {"pool": "a"}}}


@pytest.mark.parametrize(
    ("spec", "change", "at_rest"),
    [
        (POOL, relabel("pool", "b"), True),
        (POOL, relabel("pool", "a"), False),
        ({"suspend": True}, relabel("plan.upgrade.cattle.io/other", "h"), True),
        ({"suspend": True}, relabel(LABEL, "disabled"), False),
        ({"suspend": True}, relabel(LABEL, target(plan()).hash), False),
        ({"concurrency": 0}, lambda world: world.nodes.popitem(), False),
        (AWAITING, lambda world: world.others.append(plan("unrelated")), True),
        (AWAITING, lambda world: world.others.append(servers("v2", generation=2)), False),
        (AWAITING, lambda world: world.others.append(servers("v2")), False),
    ],
)
def test_a_plan_that_holds_no_node_is_woken_just_when_a_run_would_change_its_status(spec, change, at_rest):
    world = World(**spec)
    world.sync()
    before = world.status, world.complete
    recorded = plan(status=world.status | {"conditions": [condition("Complete", *world.complete)]}, **spec)
    change(world)
    assert (
        is_at_rest(recorded.raw, {other.name: other.raw for other in world.others}, [*world.nodes.values()]) == at_rest
    )
    world.sync()
    assert ((world.status, world.complete) == before) == at_rest


def cordoned(holders="", since=None):
    taints = [{"key": "node.kubernetes.io/unschedulable", "timeAdded": timestamp(since)}] if since else []
    made = node(spec={"unschedulable": True, "taints": taints})
    made["metadata"]["annotations"] = {"plans.towline.dev/cordoned-by": holders}
    return made


def test_a_cordon_is_shared_between_plans_and_lifted_by_the_last():
    new, living = job(plan(cordon=True)), {"os", "k3s"}
    assert cordons.claim(cordoned("k3s"), "os", living, new)["metadata"]["annotations"].popitem()[1] == "k3s,os"
    assert "spec" not in cordons.release(cordoned("k3s,os"), "os", living)
    assert cordons.release(cordoned("gone,os"), "os", living)["spec"] == {"unschedulable": None}
    assert not cordons.claim(cordoned("gone"), "os", living, new)
    assert not cordons.claim(node(), "os", living, job(plan()))


@pytest.mark.parametrize(("seconds", "ours"), [(-5, False), (5, True), (90, False)])
def test_an_adopted_job_owns_only_a_cordon_from_its_own_time(seconds, ours):
    adopted = end(stored(job(plan(cordon=True))), at=NOW + timedelta(seconds=60))
    assert bool(cordons.claim(cordoned(since=NOW + timedelta(seconds=seconds)), "os", {"os"}, adopted)) == ours


MOVES = (
    "sync",
    "succeed",
    "fail",
    "retry",
    "version",
    "account",
    "disable",
    "join",
    "unlabel",
    "reap",
    "lose",
    "forget",
)


@given(st.integers(1, 3), st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 9)), max_size=40))
def test_whatever_happens_jobs_stay_within_concurrency_and_the_rollout_ends(concurrency, moves):
    world = World(4, concurrency=concurrency)
    for turn, (move, pick) in enumerate(moves):
        picked = list(world.nodes.values())[pick % len(world.nodes)]
        live = [each for each in world.running if not each.deleting]
        if move in ("succeed", "fail") and live:
            end(live[pick % len(live)], "Complete" if move == "succeed" else "Failed")
        elif move == "retry":
            world.annotations = {"plans.towline.dev/retry": "*"}
        elif move in ("version", "account"):
            world.spec["version" if move == "version" else "serviceAccountName"] = f"v{pick % 2}"
        elif move in ("disable", "unlabel"):
            picked.labels[LABEL] = "disabled" if move == "disable" else ""
        elif move == "join":
            world.nodes[f"new{turn}"] = node(f"new{turn}")
        elif move == "reap":
            world.reap()
        elif move == "lose":
            world.jobs = world.jobs[1:]
        elif move == "forget":
            world.status = {}
        world.sync()
        assert len(world.running) <= concurrency
        assert len(world.applying) <= concurrency
    for _ in range(2 * len(world.nodes) + 4):
        world.reap()
        for each in world.running:
            end(each)
        world.annotations = {"plans.towline.dev/retry": "*"}
        world.sync()
    assert world.complete.status
    assert {each.labels[LABEL] for each in world.nodes.values()} <= {"disabled", world.status["latestHash"]}
