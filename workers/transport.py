"""HTTP to an API server, on libcurl: it costs a third of urllib3's CPU and puts one deadline on a whole call."""

import select
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import certifi
import pycurl

from towline.workers.access import Access
from towline.workers.errors import Unreachable

_CONNECT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Response:
    code: int
    body: bytes
    retry_after: int = 0


class Connection:
    """One kept-alive connection. Not for two threads at once."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.host = urlsplit(access.server).netloc.rpartition("@")[2]
        self._base = access.server
        self._chunks: list[bytes] = []
        self._headers = ["Expect:", *(f"{name}: {value}" for name, value in access.headers)]
        if access.token:
            self._headers.append(f"Authorization: Bearer {access.token}")
        curl = self._curl = pycurl.Curl()
        curl.setopt(pycurl.WRITEFUNCTION, self._chunks.append)
        curl.setopt(pycurl.USERAGENT, "towline")
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.CONNECTTIMEOUT, _CONNECT_SECONDS)
        curl.setopt(pycurl.TCP_KEEPALIVE, 1)
        curl.setopt(pycurl.TCP_KEEPIDLE, 30)
        curl.setopt(pycurl.TCP_KEEPINTVL, 10)
        curl.setopt(pycurl.SSL_VERIFYPEER, 0 if access.insecure else 1)
        curl.setopt(pycurl.SSL_VERIFYHOST, 0 if access.insecure else 2)
        if access.ca:
            curl.setopt(pycurl.CAINFO_BLOB, access.ca)
            curl.unsetopt(pycurl.CAPATH)
        else:
            curl.setopt(pycurl.CAINFO, certifi.where())
        if access.certificate:
            curl.setopt(pycurl.SSLCERT_BLOB, access.certificate)
            curl.setopt(pycurl.SSLKEY_BLOB, access.key)
        if access.proxy:
            curl.setopt(pycurl.PROXY, access.proxy)
            curl.setopt(pycurl.PROXYHEADER, [f"{name}: {value}" for name, value in access.proxy_headers])
        if access.server_name:
            address = urlsplit(access.server)
            host = f"[{address.hostname}]" if ":" in str(address.hostname) else address.hostname
            curl.setopt(pycurl.CONNECT_TO, [f"::{host}:{address.port or 443}"])
            self._base = address._replace(netloc=access.server_name).geturl()

    def send(self, method: str, target: str, body: bytes | None, content_type: str, seconds: float) -> Response:
        curl = self._prepare(method, target, body, content_type, seconds)
        try:
            curl.perform()
        except pycurl.error as error:
            raise self._unreachable(*error.args) from None
        return self._response()

    def stream(self, target: str, silence: float) -> Generator[bytes, None, Response]:
        """Yields all that has arrived, or nothing after an idle second. Returns the reply if it is a refusal."""
        curl = self._prepare("GET", target, None, "", 0)
        multi, sockets = pycurl.CurlMulti(), select.poll()

        def track(wanted: int, socket: int, *_: object) -> None:
            if wanted == pycurl.POLL_REMOVE:
                sockets.unregister(socket)
            else:
                reads, writes = wanted & pycurl.POLL_IN, wanted & pycurl.POLL_OUT
                sockets.register(socket, (reads and select.POLLIN) | (writes and select.POLLOUT))

        multi.setopt(pycurl.M_SOCKETFUNCTION, track)
        multi.add_handle(curl)
        heard = time.monotonic()
        try:
            while True:
                due = multi.timeout()
                ready = [socket for socket, _ in sockets.poll(1000 if due < 0 else min(due, 1000))]
                for socket in ready or [pycurl.SOCKET_TIMEOUT]:
                    running = multi.socket_action(socket, 0)[1]
                accepted = curl.getinfo(pycurl.RESPONSE_CODE) == 200
                if accepted:
                    data = self._response().body
                    heard = time.monotonic() if data else heard
                    yield data
                if not running:
                    for _, code, message in multi.info_read()[2]:
                        raise self._unreachable(code, message)
                    return self._response()
                if time.monotonic() - heard > (silence if accepted else min(silence, 30)):
                    raise self._unreachable(pycurl.E_OPERATION_TIMEDOUT, "")
        finally:
            multi.remove_handle(curl)
            multi.close()

    def _prepare(self, method: str, target: str, body: bytes | None, content_type: str, seconds: float) -> pycurl.Curl:
        curl, headers = self._curl, self._headers
        self._chunks.clear()
        if body is None:
            curl.setopt(pycurl.HTTPGET, 1)
        else:
            curl.setopt(pycurl.POSTFIELDS, body)
            headers = [*headers, f"Content-Type: {content_type}"]
        curl.setopt(pycurl.URL, self._base + target)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HTTPHEADER, headers)
        curl.setopt(pycurl.TIMEOUT_MS, int(seconds * 1000))
        return curl

    def _response(self) -> Response:
        body = b"".join(self._chunks)
        self._chunks.clear()
        code = self._curl.getinfo(pycurl.RESPONSE_CODE)
        return Response(code, body, self._curl.getinfo(pycurl.RETRY_AFTER) if code >= 429 else 0)

    def _unreachable(self, code: Any, message: Any = "") -> Unreachable:
        # These two are reworded since libcurl adds timings, and a cause must read the same each time it is reported.
        steady = {pycurl.E_OPERATION_TIMEDOUT: "it gave no answer in time", pycurl.E_COULDNT_CONNECT: "no connection"}
        return Unreachable(f"cannot reach the API server at {self.access.server}: {steady.get(code, message)}")
