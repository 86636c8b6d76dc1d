"""One Towline for the folder, with a Plan namespace and three nodes of its own."""

import contextlib
import itertools
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tasks.plans.driver import RESERVED, Driver, plan_namespace
from towline.testing import Stack

_NUMBERS = itertools.count(1)


@pytest.fixture(scope="session")
def home(hub):
    with plan_namespace(hub, f"plans-{secrets.token_hex(3)}") as name:
        yield name


@pytest.fixture(scope="session")
def stack(lab, home):
    env = {
        "SYSTEM_UPGRADE_CONTROLLER_NAMESPACE": home,
        "SYSTEM_UPGRADE_JOB_BACKOFF_LIMIT": "0",
        "SYSTEM_UPGRADE_JOB_TTL_SECONDS_AFTER_FINISH": "1",
    }
    with Stack(lab, families=["plans"], env=env) as running:
        yield running


@pytest.fixture(scope="session")
def nodes(lab, home):
    """No node's hostname is its name, and the hostname of each is the name of another."""
    names = [f"{home}-{letter}" for letter in "abc"]
    with contextlib.ExitStack() as cleanup:
        for name, hostname in zip(names, names[1:] + names[:1], strict=True):
            cleanup.callback(lab.hub.remove_node, name)
            labels = {"name": name, "kubernetes.io/hostname": hostname, RESERVED: home}
            lab.hub.add_node(name, labels, [f"{RESERVED}={home}:NoSchedule"])
        yield names


@pytest.fixture
def new_plan(lab, hub, home, stack, nodes, tmp_path):
    """Gives drivers for Plans that do not exist yet. Afterwards the Plans are gone, and the nodes schedulable."""
    with contextlib.ExitStack() as cleanup:

        def driver(namespace=home):
            name = f"plan{next(_NUMBERS)}"
            made = Driver(lab, hub, namespace, name, tmp_path / name)
            for node in nodes:
                cleanup.callback(made.cordon, node, False)
            cleanup.callback(made.delete)
            return made

        yield driver


@pytest.fixture
def plan(new_plan):
    return new_plan()


@pytest.fixture
def workers_stopped(stack):
    """Within the `with`, no task runs."""

    @contextlib.contextmanager
    def stopped():
        for worker in stack.workers:
            worker.stop(30)
        try:
            yield
        finally:
            stack.start("worker")

    return stopped


class Channel(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        with contextlib.suppress(OSError):
            if self.server.reply is None:
                self.server.closing.wait()
            else:
                self.wfile.write(self.server.reply)


@pytest.fixture
def channel():
    """A local channel. `reply` is all that it sends, and with `None` it hangs."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Channel) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/channels/stable"
        server.requests, server.reply, server.closing = [], None, threading.Event()

        def offer(version):
            server.reply = f"HTTP/1.0 302 Found\r\nLocation: /releases/{version}\r\n\r\nFound".encode()

        server.offer = offer
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        yield server
        server.closing.set()
        server.shutdown()
