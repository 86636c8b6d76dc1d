"""What a long-running process holds in memory."""

from urllib.parse import urlsplit

import psutil

from towline.testing import wait_until


def test_a_quiet_worker_collects_what_a_run_left_in_a_cycle(rig):
    rig.create("untidy", tag="litter")
    rig.ready("untidy")
    rig.stack.towline("enqueue", "PokeProbe", rig.key("untidy"))
    wait_until(lambda: "the litter was collected" in rig.stack.logs())


def test_a_watcher_keeps_one_connection_for_each_watch(rig):
    def connections():
        port = urlsplit(rig.stack.cluster.url).port
        made = psutil.Process(rig.stack.watchers[0].pid).net_connections()
        return sum(each.raddr.port == port for each in made if each.raddr)

    # The one more is the election's.
    wait_until(lambda: 1 < connections() <= len(rig.json("status")["watcher"]["watches"]) + 1)
