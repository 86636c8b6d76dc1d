"""The tools that other tests rely on can fail, and say why."""

import socket
import subprocess
import sys

import pytest

from towline.lab import Broker, LabError
from towline.testing import Proxy, events_of, stays, wait_until


def test_a_timeout_shows_the_condition_its_last_error_and_the_state():
    with pytest.raises(AssertionError, match=r"(?s)Waited 0.05 s.*\[.phase.\].*KeyError: 'phase'.*the state"):
        wait_until(lambda: {}["phase"], timeout=0.05, show=lambda: "the state")


def test_waiting_does_not_hide_a_mistake():
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: 1 / 0)


def test_stays_notices_a_lapse():
    answers = iter([True, False])
    with pytest.raises(AssertionError, match="no longer held: all is well"):
        stays(lambda: next(answers), "all is well", seconds=60)


def test_the_proxy_hangs_abandons_cuts_and_resumes(tmp_path):
    def call(timeout=30):
        line = socket.create_connection(("127.0.0.1", proxy.port), timeout)
        line.sendall(f"AUTH {broker.password}\r\n".encode())
        return line

    def is_silent(line):
        line.settimeout(0.2)
        with pytest.raises(TimeoutError):
            line.recv(100)
        line.settimeout(30)
        return True

    broker = Broker(tmp_path)
    try:
        with Proxy(broker.url) as proxy:
            proxy.hang()
            old = call()
            assert is_silent(old)
            proxy.resume()
            assert old.recv(100) == b"+OK\r\n"

            proxy.abandon()
            old.sendall(b"PING\r\n")
            new = call()
            assert new.recv(100) == b"+OK\r\n"
            assert is_silent(old)

            proxy.cut()
            assert (old.recv(100), new.recv(100)) == (b"", b"")
            proxy.resume()
            assert call().recv(100) == b"+OK\r\n"
    finally:
        broker.stop()


def test_a_kubeconfig_can_lead_through_the_proxy(lab):
    with Proxy(lab.hub.url) as proxy:
        kubeconfig = proxy.kubeconfig(lab.hub.kubeconfig)
        assert lab.hub.kubectl("get", "--raw=/livez/ping", kubeconfig=kubeconfig) == "ok"
        proxy.cut()
        with pytest.raises(LabError):
            lab.hub.kubectl("get", "--raw=/livez/ping", "--request-timeout=1s", kubeconfig=kubeconfig)


def test_events_are_those_of_one_object(lab, kubectl, namespace):
    for name in ("one", "other"):
        kubectl("run", name, "--image=nginx")
    pod = {"kind": "Pod", "metadata": {"namespace": namespace, "name": "one"}}
    (event,) = wait_until(lambda: events_of(lab.hub, pod))
    assert (event.type, event.reason, f"{namespace}/one" in event.message) == ("Normal", "Scheduled", True)


def test_the_plugin_costs_other_projects_nothing():
    code = "import sys, towline.testing.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"towline.lab", "celery", "kubernetes", "pydantic"} & set(loaded)
