"""A TCP proxy on loopback, for breaking the line between one client and a server that others share."""

import contextlib
import socket
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from towline.lab.credentials import write_private


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    abandoned: bool = False
    closed: bool = False


class Proxy:
    """Stands before the server of `target`, a URL such as `cluster.url` or `broker.url`. `url` leads through it."""

    def __init__(self, target: str, address: str = "127.0.0.1", port: int = 0) -> None:
        parts = urlsplit(target)
        self._target, self._server = target, (parts.hostname, parts.port)
        self._listener = socket.create_server((address, port), backlog=128)
        self.port: int = self._listener.getsockname()[1]
        self.url = target.replace(f"{parts.hostname}:{parts.port}", f"{address}:{self.port}")
        self.connections = 0
        """How many it has been asked for so far."""
        self._links: set[_Link] = set()
        self._mode = "open"
        self._change = threading.Condition()
        threading.Thread(target=self._accept, daemon=True).start()

    def kubeconfig(self, original: Path) -> Path:
        """A copy of a kubeconfig for the target, that goes through this proxy."""
        text = original.read_text()
        if self._target not in text:
            raise ValueError(f"{original} is not a kubeconfig for {self._target}")
        return write_private(original.with_suffix(f".{self.port}.kubeconfig"), text.replace(self._target, self.url))

    def cut(self) -> None:
        """Close every connection, and new ones as they come, until `resume`."""
        with self._change:
            self._mode = "cut"
            for link in list(self._links):
                self._close(link)

    def hang(self) -> None:
        """Accept connections but pass nothing on, until `resume` delivers what was held back."""
        with self._change:
            self._mode = "hang"

    def abandon(self) -> None:
        """Leave today's connections open and silent for good, as a forgetful NAT does. New ones work."""
        with self._change:
            for link in self._links:
                link.abandoned = True

    def resume(self) -> None:
        with self._change:
            self._mode = "open"
            self._change.notify_all()

    def close(self) -> None:
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # The listener has been closed.
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(_Link(client, socket.socket()),), daemon=True).start()

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            with self._change:
                if self._mode == "cut":
                    return
                self._links.add(link)
            if link.server.connect_ex(self._server) == 0:
                back = threading.Thread(target=self._pump, args=(link, link.server, link.client), daemon=True)
                back.start()
                self._pump(link, link.client, link.server)
                back.join()
            self._close(link)

    def _pump(self, link: _Link, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._await_passage(link)
                sink.sendall(data)
        self._await_passage(link)  # A silent line does not pass on a goodbye either.
        self._close(link)

    def _await_passage(self, link: _Link) -> None:
        with self._change:
            self._change.wait_for(lambda: link.closed or (self._mode == "open" and not link.abandoned))

    def _close(self, link: _Link) -> None:
        with self._change:
            link.closed = True
            self._links.discard(link)
            self._change.notify_all()
        for end in (link.client, link.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
