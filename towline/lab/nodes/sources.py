"""The ConfigMaps and Secrets that pods use. Like a kubelet, we watch each by name, and only while it is in use."""

import base64
import threading

from towline.lab.api import Api, Json, Watch
from towline.lab.errors import LabError


class _Source:
    def __init__(self, api: Api, namespace: str, plural: str, name: str) -> None:
        self.readers: set[threading.Event] = set()
        self.data: dict[str, bytes] | None = None
        self._encoded = "data" if plural == "secrets" else "binaryData"
        path = f"/api/v1/namespaces/{namespace}/{plural}?fieldSelector=metadata.name%3D{name}"
        self.watch = Watch(api, path, self._changed)

    def _changed(self, item: Json, gone: bool) -> None:
        data = {key: text.encode() for key, text in item.get("data", {}).items()}
        data |= {key: base64.b64decode(text) for key, text in item.get(self._encoded, {}).items()}
        self.data = None if gone else data
        for reader in list(self.readers):
            reader.set()


class Sources:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._sources: dict[tuple[str, str, str], _Source] = {}
        self._lock = threading.Lock()

    def read(self, reader: threading.Event, namespace: str, plural: str, name: str, optional: bool) -> dict[str, bytes]:
        """The object's data. From now until `release`, `reader` is set whenever that changes."""
        key = (namespace, plural, name)
        with self._lock:
            if key not in self._sources:
                self._sources[key] = _Source(self._api, *key)
            source = self._sources[key]
            source.readers.add(reader)
        if not source.watch.listed.wait(5):
            raise LabError(f'{plural} "{name}" could not be read')
        data = source.data
        if data is None and not optional:
            raise LabError(f'{plural} "{name}" not found')
        return data or {}

    def release(self, reader: threading.Event) -> None:
        with self._lock:
            for key, source in list(self._sources.items()):
                source.readers.discard(reader)
                if not source.readers:
                    self._sources.pop(key).watch.close()
