"""The watcher opens the fewest watches that serve everyone."""

from towline import ConfigMap, Node, Pod, Secret, Task, Watch
from towline.workers.dependants import Want
from towline.workers.subscriptions import subscriptions


def plan(*tasks, wanted=()):
    return {
        scope.store: sorted(each.routes) for scope, each in subscriptions(tasks, [w.target for w in wanted]).items()
    }


def task(name, kind, **options):
    return Task(name, kind, lambda *_: None, True, **options)


def test_children_are_watched_by_label_until_a_wider_watch_is_needed():
    parent = task("A", Node, owns=[ConfigMap])
    assert plan(parent) == {"hub v1/nodes *": ["A"], "hub v1/configmaps * towline.dev/set": ["A#configmaps"]}
    assert plan(parent, wanted=[Want("", ConfigMap, "")]) == {
        "hub v1/nodes *": ["A"],
        "hub v1/configmaps *": ["A#configmaps"],
    }


def test_narrow_watches_stay_narrow_and_apart():
    watches = [Watch(Pod, labels={"a": "1"}), Watch(Pod, labels={"a": "1", "b": None}), Watch(Pod, labels={"a": "2"})]
    assert plan(task("A", Secret, namespace="one", watches=watches)) == {
        "hub v1/secrets one": ["A"],
        "hub v1/pods * a=1": ["A#0", "A#1"],
        "hub v1/pods * a=2": ["A#2"],
    }


def test_a_kindless_watch_runs_only_where_it_is_wanted():
    follower = task("A", None, watches=[Watch(labels={"copy": None})])
    assert plan(follower) == {}
    wanted = [Want("site/x", Pod, "", "A#0"), Want("site/x", Node, "", "Retired#0")]
    assert plan(follower, wanted=wanted) == {"site/x v1/pods * copy": ["A#0"]}
