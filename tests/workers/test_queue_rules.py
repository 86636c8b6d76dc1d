"""The queue's rules as a state machine, against real Redis, with messages lost and repeated and workers killed."""

from dataclasses import dataclass

import orjson
import pytest
from hypothesis import Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from towline import Task, settings
from towline.lab import Broker as Server
from towline.workers import queue
from towline.workers.broker import Broker
from towline.workers.errors import LeaseLost
from towline.workers.inspection import clock_ms
from towline.workers.queue import Delivery, Lease

TASKS = {name: Task(name, None, lambda *_: None, True, lease="shared") for name in ("A", "B")}
KEYS = [f"ns/{number}" for number in range(12)]
PICK = st.integers(0, 20)
LASTING = {b"tl:tally", b"tl:pace"}


@dataclass
class Worker:
    task: Task
    delivery: Delivery
    keys: list
    lease: Lease | None = None
    key: str = ""


class Queue(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.messages, self.workers, self.zombies = [], [], []
        self.owed = set()
        """Items that must still get a run that starts from now on."""
        self.broker = Broker()
        self.broker.redis.flushall()
        self.broker.redis.hset("tl:pace", mapping={task.line: 1 for task in TASKS.values()})

    @rule(name=st.sampled_from("AB"), count=st.sampled_from([1, 1, 2, 12]), delay=st.sampled_from([0, 0, 3600]))
    def change(self, name, count, delay):
        queue.add(self.broker, TASKS[name], KEYS[:count], delay=delay)
        # A delayed add is met by any run that starts later, however soon.
        self.owed |= {(name, key) for key in KEYS[:count]}

    def fetch(self):
        """Takes every message off Celery's list, as if many workers had each got one and not yet started."""
        for message in map(orjson.loads, self.broker.redis.rpop(TASKS["A"].queue, 100) or ()):
            headers = message["headers"]
            self.messages.append((headers["id"], TASKS[headers["task"]], orjson.loads(message["body"])[0]))
        return self.messages

    @precondition(fetch)
    @rule(pick=PICK, fate=st.sampled_from(["delivered", "delivered", "repeated", "lost"]))
    def take_message(self, pick, fate):
        message_id, task, keys = message = self.messages.pop(pick % len(self.messages))
        self.messages += [message] * (fate == "repeated")
        if fate != "lost":
            self.advance(Worker(task, Delivery(self.broker, task, message_id), list(keys)))

    def advance(self, worker):
        while worker.keys:
            key = worker.keys.pop(0)
            lease = worker.delivery.claim(key, more=bool(worker.keys))
            if isinstance(lease, Lease):
                worker.lease, worker.key = lease, key
                self.owed.discard((worker.task.name, key))
                self.workers.append(worker)
                return
        worker.delivery.close()

    @precondition(lambda self: self.workers)
    @rule(pick=PICK, ending=st.sampled_from(["done", "done", "failed", "later"]))
    def finish(self, pick, ending):
        worker = self.workers.pop(pick % len(self.workers))
        if ending != "done":
            self.owed.add((worker.task.name, worker.key))
        self.report(worker, ending)
        self.advance(worker)

    def report(self, worker, ending):
        run = {"item": worker.lease.item, "ms": 1, "writes": [], "follow": [], "report": "{}"}
        more = {"failed": {"error": "no", "jitter": 1, "quiet": False}, "later": {"after": 3_600_000}}
        worker.delivery.finish(run | more.get(ending, {}))

    @precondition(lambda self: self.workers)
    @rule(pick=PICK)
    def freeze_past_the_lease(self, pick):
        worker = self.workers.pop(pick % len(self.workers))
        self.owed.add((worker.task.name, worker.key))
        self.broker.redis.zadd("tl:expiry", {worker.lease.name: 0})
        self.sweep()
        self.zombies.append(worker)

    @precondition(lambda self: self.zombies)
    @rule()
    def thaw(self):
        worker = self.zombies.pop()
        with pytest.raises(LeaseLost):
            worker.lease.guard()
        self.report(worker, "done")
        self.advance(worker)

    @rule()
    def let_time_pass(self):
        for schedule in ("tl:timers", "tl:deadlines"):
            for member in self.broker.redis.zrange(schedule, 0, -1):
                self.broker.redis.zadd(schedule, {member: 0})
        self.sweep()

    def sweep(self):
        queue.renew(self.broker, [worker.lease for worker in self.workers])
        self.broker.run("sweep", {"queues": [TASKS["A"].queue]})

    @invariant()
    def each_key_has_one_holder(self):
        holders = {worker.lease.name.encode(): worker.lease.holder.encode() for worker in self.workers}
        assert len(holders) == len(self.workers)
        assert self.broker.redis.hgetall("tl:leases") == holders

    def teardown(self):
        """Once faults stop, every change gets its run, and nothing is left behind."""
        for _ in range(10):
            self.let_time_pass()
            while self.fetch() or self.workers:
                if self.workers:
                    self.finish(0, "done")
                else:
                    self.take_message(0, "delivered")
        assert not self.owed
        assert set(self.broker.redis.keys()) <= LASTING


@pytest.fixture
def broker(tmp_path, monkeypatch):
    server = Server(tmp_path)
    monkeypatch.setenv("TOWLINE_BROKER_URL", server.url)
    settings.cache_clear()
    yield Broker()
    server.stop()
    settings.cache_clear()


def test_the_queue_keeps_its_rules(broker):
    run_state_machine_as_test(
        Queue, settings=hypothesis_settings(max_examples=40, stateful_step_count=30, phases=[Phase.generate])
    )


def test_a_killed_workers_patient_key_does_not_wait_its_turn_again(broker):
    patient = Task("Patient", None, lambda *_: None, True, patience=3600)
    queue.add(broker, patient, ["ns/first"])
    message = orjson.loads(broker.redis.rpop(patient.queue))
    lease = Delivery(broker, patient, message["headers"]["id"]).claim("ns/first", more=False)
    queue.add(broker, TASKS["A"], KEYS)  # These fill the window of messages, so the rest stay in line.
    queue.add(broker, patient, ["ns/second"])
    for schedule, member in (("tl:expiry", lease.name), ("tl:timers", lease.item)):
        broker.redis.zadd(schedule, {member: 0})
        broker.run("sweep", {"queues": []})
    assert broker.redis.zrangebyscore(f"tl:ready:{patient.line}", 0, clock_ms(broker)) == [b"ns/first"]
