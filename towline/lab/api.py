"""The lab's own line to an API server, by URL path.

The lab is what the engine is tested against, so it does not stand on the engine's client. That also reads the
`TOWLINE_*` settings, which must not steer a lab.
"""

import contextlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
import urllib3

from towline.lab.errors import LabError

Json = dict[str, Any]

log = logging.getLogger(__name__)


class ApiError(LabError):
    """A refused request, or with `status` 0, one that got no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self.url, self.ca_file = url, ca_file
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "towline-lab"}
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=64, retries=False)

    def get(self, path: str) -> Json:
        return self._json("GET", path)

    def create(self, path: str, body: Json) -> Json:
        return self._json("POST", path, body)

    def patch(self, path: str, body: Json, kind: str = "strategic-merge") -> Json:
        return self._json("PATCH", path, body, f"application/{kind}-patch+json")

    def apply(self, path: str, body: Json) -> Json:
        """Create or update the object at `path`."""
        body = {**body, "metadata": {**body.get("metadata", {}), "name": path.rpartition("/")[2]}}
        return self._json("PATCH", f"{path}?fieldManager=towline-lab&force=true", body, "application/apply-patch+yaml")

    def delete(self, path: str, options: Json | None = None) -> None:
        """Delete the object at `path`, if it is there."""
        try:
            self._json("DELETE", path, options)
        except ApiError as error:
            if error.status != 404:
                raise

    def answers(self, path: str) -> bool:
        try:
            self.open("GET", path)
        except ApiError:
            return False
        return True

    def open(
        self, method: str, path: str, body: Json | None = None, media: str = "application/json", stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.request(
                method,
                self.url + path,
                body=None if body is None else orjson.dumps(body),
                headers={**self._headers, "Content-Type": media},
                timeout=urllib3.Timeout(connect=30, read=None if stream else 60),
                preload_content=not stream,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {self.url}{path} got no answer: {error}") from error
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {response.data.decode(errors='replace')}")
        return response

    def _json(self, method: str, path: str, body: Json | None = None, media: str = "application/json") -> Json:
        answer: Json = orjson.loads(self.open(method, path, body, media).data)
        return answer


class Watch:
    """Calls `changed(object, gone)` for all that `path` lists, and again on every change, until closed.

    If the call fails or the connection breaks, it starts over from a fresh list.
    """

    def __init__(self, api: Api, path: str, changed: Callable[[Json, bool], None]) -> None:
        self._api, self._changed = api, changed
        self._path = path + ("&" if "?" in path else "?")
        self._known: dict[str, Json] = {}
        self._response: urllib3.BaseHTTPResponse | None = None
        self._closed = threading.Event()
        self.listed = threading.Event()
        threading.Thread(target=self._run, name=f"watch {path}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if response := self._response:
            with contextlib.suppress(OSError, ValueError, RuntimeError):  # It has ended already.
                response.shutdown()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow(self._list())
            except (ApiError, urllib3.exceptions.HTTPError) as error:
                log.debug("Watch of %s broke: %s", self._path, error)
            except Exception:
                log.exception("Could not handle a change of %s", self._path)
            self._closed.wait(0.5)

    def _list(self) -> str:
        listing = self._api.get(self._path)
        present = {item["metadata"]["uid"] for item in listing["items"]}
        for uid in self._known.keys() - present:
            self._deliver(self._known[uid], True)
        for item in listing["items"]:
            self._deliver(item, False)
        self.listed.set()
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> None:
        self._response = self._api.open("GET", f"{self._path}watch=1&resourceVersion={version}", stream=True)
        with contextlib.closing(self._response) as response:
            if self._closed.is_set():
                return
            rest = b""
            for chunk in response.stream():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        return
                    self._deliver(event["object"], event["type"] == "DELETED")

    def _deliver(self, item: Json, gone: bool) -> None:
        if not self._closed.is_set():
            self._changed(item, gone)
        if gone:
            self._known.pop(item["metadata"]["uid"], None)
        else:
            self._known[item["metadata"]["uid"]] = item
