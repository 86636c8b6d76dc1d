"""Prometheus metrics for the whole installation, under the names that controller-runtime's dashboards expect."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from towline.workers import inspection
from towline.workers.broker import Broker
from towline.workers.controller import TASKS
from towline.workers.settings import settings
from towline.workers.tally import BUCKETS

_TASK, _QUEUE = ("controller",), ("name", "controller")

# By tally name: the metric, its labels and its help.
_COUNTERS = {
    "runs": ("controller_runtime_reconcile", ("controller", "result"), "Runs of a task on a key."),
    "errors": ("controller_runtime_reconcile_errors", _TASK, "Runs that failed."),
    "terminal": ("controller_runtime_terminal_reconcile_errors", _TASK, "Failures that wait for a change."),
    "panics": ("controller_runtime_reconcile_panics", _TASK, "Handlers that crashed."),
    "timeouts": ("controller_runtime_reconcile_timeouts", _TASK, "Runs whose lease expired."),
    "adds": ("workqueue_adds", _QUEUE, "Keys put in line."),
    "retries": ("workqueue_retries", _QUEUE, "Keys put in line again after a failure."),
    "requests": ("rest_client_requests", ("code", "method", "host"), "API requests."),
    "resends": ("rest_client_request_retries", ("code", "method", "host"), "API requests sent again."),
    "dropped": ("towline_events_dropped", (), "Events dropped from a full backlog."),
}
_HISTOGRAMS = (
    ("work", "controller_runtime_reconcile_time_seconds", _TASK, "Time of a run."),
    ("work", "workqueue_work_duration_seconds", _QUEUE, "Time of a run."),
    ("waited", "workqueue_queue_duration_seconds", _QUEUE, "Time that a key waited in line."),
    ("request", "rest_client_request_duration_seconds", ("verb", "host"), "Time of an API request."),
)


class Collector:
    def __init__(self, broker: Broker, leading: Callable[[], bool]) -> None:
        self._broker, self._leading = broker, leading

    def collect(self) -> Iterator[Metric]:
        leading = self._leading()
        yield _gauge(
            "leader_election_master_status", "1 on the leading watcher.", ("name",), {(settings().instance,): leading}
        )
        if leading:
            totals: defaultdict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
            for series, amount in self._broker.redis.hgetall("tl:tally").items():
                name, *labels = series.decode().split("|")
                totals[name][tuple(labels)] = float(amount)
            yield from _counters(totals)
            yield from _histograms(totals)
            yield from self._gauges()

    def _gauges(self) -> Iterator[Metric]:
        tasks, workers = list(TASKS.values()), inspection.workers(self._broker)
        backlog = inspection.backlog(self._broker)
        failing = Counter(each["task"] for each in inspection.failing(self._broker))
        ages = {t.name: [age for worker in workers for age in worker["runs"].get(t.name, ())] for t in tasks}
        threads = {
            t.name: sum(worker["threads"] for worker in workers if t.family in worker["families"]) for t in tasks
        }
        watches = {(each["watch"],): each["state"] == "ready" for each in inspection.watcher(self._broker)["watches"]}
        depth = {(t.name, t.name, t.family, str(-round(t.patience))): backlog.get(t.name, 0) for t in tasks}
        families = {(t.family,): sum(t.family in worker["families"] for worker in workers) for t in tasks}
        yield _gauge(
            "workqueue_depth", "Keys that are due and have not started.", (*_QUEUE, "family", "priority"), depth
        )
        yield _gauge("towline_watch_ready", "1 while a watch is working.", ("watch",), watches)
        yield _gauge("towline_workers", "Worker processes.", ("family",), families)
        per_task: list[tuple[str, str, tuple[str, ...], Callable[[str], float]]] = [
            ("controller_runtime_max_concurrent_reconciles", "Threads that can run it.", _TASK, threads.__getitem__),
            ("controller_runtime_active_workers", "Runs under way.", _TASK, lambda name: len(ages[name])),
            (
                "workqueue_unfinished_work_seconds",
                "Summed age of runs under way.",
                _QUEUE,
                lambda name: sum(ages[name]),
            ),
            (
                "workqueue_longest_running_processor_seconds",
                "The oldest run's age.",
                _QUEUE,
                lambda name: max([0, *ages[name]]),
            ),
            ("towline_failing_keys", "Keys whose last run failed.", _TASK, failing.__getitem__),
        ]
        for name, text, labels, value in per_task:
            yield _gauge(name, text, labels, {(task,) * len(labels): value(task) for task in TASKS})


def _gauge(name: str, text: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for series, value in values.items():
        family.add_metric(series, float(value))
    return family


def _spread(labels: tuple[str, ...], series: tuple[str, ...]) -> tuple[str, ...]:
    return series * 2 if labels == _QUEUE else series


def _counters(totals: dict[str, dict[tuple[str, ...], float]]) -> Iterator[Metric]:
    for tally, (name, labels, text) in _COUNTERS.items():
        family = CounterMetricFamily(name, text, labels=labels)
        # A series that starts at zero lets `rate` see the first increase.
        zeros = [(task,) for task in TASKS] if labels in (_TASK, _QUEUE) else [()] * (not labels)
        for series, amount in (dict.fromkeys(zeros, 0.0) | totals[tally]).items():
            family.add_metric(_spread(labels, series), amount)
        yield family


def _histograms(totals: dict[str, dict[tuple[str, ...], float]]) -> Iterator[Metric]:
    bounds = [*map(str, map(float, BUCKETS)), "+Inf"]
    for tally, name, labels, text in _HISTOGRAMS:
        family, found = HistogramMetricFamily(name, text, labels=labels), totals[tally]
        for series in {each[:-1] for each in found}:
            counts = accumulate(found.get((*series, str(number)), 0) for number in range(len(bounds)))
            family.add_metric(
                _spread(labels, series), list(zip(bounds, counts, strict=True)), found.get((*series, "sum"), 0)
            )
        yield family
