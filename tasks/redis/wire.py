"""Talking to one server as the operator's own account, with short deadlines and errors that quote no arguments."""

import contextlib
import socket
import ssl
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from redis.connection import Connection
from redis.exceptions import RedisError, ResponseError

from towline import Failure

OPERATOR = "towline-operator"
DEADLINE = 2.0
"""Seconds that a server gets to connect, and to answer a question."""
PATIENCE = 30.0
"""Seconds that it gets for a change, which may wait for its disk or its replicas."""

Command = Sequence[str | bytes | int]
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Login:
    password: str = field(repr=False)
    authorities: str | None = field(default=None, repr=False)
    """The PEM certificates to trust, if the cluster uses TLS."""


class NoAnswer(Failure):
    """The server could not be reached, refused the login or is still loading."""


class Refused(Failure):
    """The server answered a command with an error."""

    def __init__(self, pod: str, command: Command, answer: str) -> None:
        verb = " ".join(map(str, command[: 2 if command[0] in ("CLUSTER", "CONFIG", "ACL", "FUNCTION") else 1]))
        super().__init__(f"{pod} refused {verb}: {answer}", reason="CommandRefused")
        self.answer = answer


@lru_cache(256)
def _trusting(authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Pods are dialled by IP, which no certificate can name in advance; the cluster's authority vouches for them.
    context.check_hostname = False
    context.load_verify_locations(cadata=authorities)
    return context


class _Connection(Connection):
    """redis-py's own TLS connection also trusts every public authority, and loads them all for each connection."""

    def __init__(self, host: str, port: int, login: Login) -> None:
        credentials = {"username": OPERATOR, "password": login.password, "protocol": 2, "driver_info": None}
        super().__init__(host, port, socket_timeout=DEADLINE, socket_connect_timeout=DEADLINE, **credentials)  # type: ignore[no-untyped-call]
        self._authorities = login.authorities
        # The default handler ties the parser to itself, and so would keep its 32 KB until a collection.
        self._parser.pubsub_push_handler_func = None

    def _connect(self) -> socket.socket:
        plain: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        return plain if self._authorities is None else _trusting(self._authorities).wrap_socket(plain)


class Wire:
    """A connection, opened on first use. `guard` runs before every change, and raises if the lease is lost."""

    def __init__(self, pod: str, host: str, port: int, login: Login, guard: Callable[[], None]) -> None:
        self.pod, self.host, self.port, self.login, self._guard = pod, host, port, login, guard
        self._connection: Any = _Connection(host, port, login)

    def probe(self, commands: Sequence[Command], deadline: float = DEADLINE) -> list[Any]:
        """Each reply of a pipeline, with a `Refused` in the place of an error."""
        replies: list[Any] = []
        try:
            self._connection.send_packed_command(self._connection.pack_commands(commands))
            self._connection.update_current_socket_timeout(deadline)
            for command in commands:
                try:
                    replies.append(self._connection.read_response())
                except ResponseError as error:
                    replies.append(Refused(self.pod, command, str(error)))
        except RedisError as error:
            self.close()
            raise NoAnswer(f"{self.pod} does not answer: {error}", reason="NoAnswer") from None
        return replies

    def ask_all(self, commands: Sequence[Command], deadline: float = DEADLINE) -> list[Any]:
        replies = self.probe(commands, deadline) if commands else []
        for reply in replies:
            if isinstance(reply, Refused):
                raise reply
        return replies

    def ask(self, *command: str | bytes | int) -> Any:
        return self.ask_all([command])[0]

    def do_all(self, commands: Sequence[Command], deadline: float = PATIENCE) -> list[Any]:
        self._guard()
        return self.ask_all(commands, deadline)

    def do(self, *command: str | bytes | int, unless: Sequence[str] = ()) -> Any:
        """Make one change. An error that holds any text of `unless` is expected, and gives `None`."""
        try:
            return self.do_all([command])[0]
        except Refused as error:
            if any(text in error.answer for text in unless):
                return None
            raise

    def configure(self, settings: dict[str, str]) -> None:
        self.do("CONFIG", "SET", *[word for pair in settings.items() for word in pair])

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.disconnect()


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """So that any number of silent servers cost one deadline."""
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(function, items))


def text(reply: Any) -> str:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else str(reply)


def fields(reply: Sequence[Any] | None) -> dict[str, Any]:
    """A reply of alternating names and values."""
    return {text(name): value for name, value in zip((reply or ())[::2], (reply or ())[1::2], strict=True)}
