"""The fleet keeps nothing that it cannot work out again."""

from tests.tasks.fleet.shapes import config_map, deployment, divided, on, policy, selecting
from towline.tasks.fleet.names import Ref
from towline.tasks.fleet.policies.choice import is_claimed


def test_after_a_stop_and_a_flush_it_catches_up_and_writes_nothing_else(fleet, ns):
    web = deployment("web", ns, 2, pod={"volumes": [{"name": "v", "configMap": {"name": "mounted"}}]})
    orphan, edited, lazy = (config_map(name, ns) for name in ("orphan", "edited", "lazy"))
    fleet.apply(
        *(web, orphan, edited, lazy, mounted := config_map("mounted", ns)),
        policy("web", ns, [selecting(web)], divided({"member1": 1, "member2": 1}), propagateDeps=True),
        policy("edited", ns, [selecting(edited)], on("member1")),
        policy("lazy", ns, [selecting(lazy)], on("member1"), activationPreference="Lazy"),
        doomed := policy("doomed", ns, [selecting(orphan)], on("member1")),
    )
    for template in (orphan, edited):
        fleet.applied(template)
    fleet.bound(mounted, lambda b: [item["applied"] for item in b["status"]["aggregatedStatus"]] == [True] * 2)
    fleet.wait(lambda: fleet.get(web), lambda t: t["status"]["availableReplicas"] == 2)
    fleet.wait(lambda: fleet.get(lazy), is_claimed)
    fleet.run("AggregateStatus", Ref.of(web).key)

    stack = fleet.stack
    stopped = [*stack.watchers, *stack.workers]
    for process in stopped:
        process.stop(30)
    fleet.delete(doomed)
    fleet.patch(edited, {"data": {"colour": "drifted"}}, "member1")
    stack.broker.flush()
    before = len(stack.user.writes())
    for process in stopped:
        stack.restart(process)

    fleet.gone(doomed)
    assert not is_claimed(fleet.get(orphan))
    assert fleet.get(orphan, "member1")
    fleet.copy(edited, "member1", lambda c: c["data"]["colour"] == "blue")
    for task, template in (("Propagate", web), ("AggregateStatus", web), ("Propagate", lazy)):
        fleet.run(task, Ref.of(template).key)
    settled = {
        name for ref in map(Ref.of, (web, mounted, lazy)) for name in (ref.name, ref.binding_name, ref.work_name)
    }
    here = [w for w in stack.user.writes()[before:] if w.namespace == ns or w.resource.startswith("works")]
    assert [write for write in here if write.name in settled] == []
    assert fleet.binding(lazy) is None
