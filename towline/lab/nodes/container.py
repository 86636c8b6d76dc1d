"""A container across its restarts, and its entry in the pod's status."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from towline import timestamp
from towline.lab.api import Json
from towline.lab.errors import LabError
from towline.lab.nodes.execution import Execution, Launch
from towline.lab.nodes.images import Image, known_image

_MAX_BACKOFF = 30


class Container:
    """`policy` is when to restart it. `reported` is its last status, if the node has run it before a reboot."""

    def __init__(self, spec: Json, policy: str, reported: Json, folder: Path, changed: threading.Event) -> None:
        self.spec, self.policy, self._changed = spec, policy, changed
        self.log = folder / f"{spec['name']}.log"
        self.last_words = folder / f"{spec['name']}.termination-log"
        self.execution: Execution | None = None
        self.launch: Launch | None = None
        self.state: Json = reported.get("state") or {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: Json = reported.get("lastState", {})
        self._restarts: int = reported.get("restartCount", 0)
        self._image: str = spec["image"]
        self._crashes, self._since, self._not_before = 0, time.monotonic(), 0.0
        if "running" in self.state:
            self._end(255, "Unknown")

    @property
    def exit_code(self) -> int | None:
        return int(self.state["terminated"]["exitCode"]) if "terminated" in self.state else None

    @property
    def finished(self) -> bool:
        """It has ended, and its policy does not restart it."""
        code = self.exit_code
        return code is not None and (self.policy == "Never" or (self.policy == "OnFailure" and code == 0))

    @property
    def started(self) -> bool:
        return "running" in self.state and (self.execution is None or self.execution.started)

    @property
    def ready(self) -> bool:
        return "running" in self.state and (self.execution is None or self.execution.ready)

    def observe(self) -> None:
        if self.execution and (code := self.execution.exit_code) is not None:
            self._end(code, "Error" if code else "Completed")

    def advance(self, prepare: Callable[["Container", Image], Launch], grace: float) -> float:
        """Start or restart it if that is due. Returns the seconds until it needs another look."""
        if "running" in self.state and self._image != self.spec["image"]:
            self.stop(grace)
        if "running" in self.state or self.finished:
            return math.inf
        if (delay := self._not_before - time.monotonic()) > 0:
            self.wait("CrashLoopBackOff", "back-off restarting failed container")
            return delay
        image = known_image(self.spec["image"])
        if image is None:
            self._begin()
            if self.policy != "Always":
                self._end(0, "Completed")
            return math.inf
        reason = "ImagePullBackOff"
        try:
            image.package()
            reason = "CreateContainerConfigError"
            self.launch = prepare(self, image)
        except LabError as error:
            self.wait(reason, str(error))
            return 5
        self._begin()
        try:
            self.execution = Execution(self.spec, self.launch, self.log, grace, self._changed)
        except (OSError, ValueError) as error:
            self.last_words.write_text(str(error))
            self._end(128, "StartError")
            self._changed.set()
        return math.inf

    def wait(self, reason: str, message: str = "") -> None:
        if "terminated" in self.state:
            self._last_state = self.state
        self.state = {"waiting": {"reason": reason, **({"message": message} if message else {})}}

    def stop(self, grace: float) -> None:
        if self.execution:
            self.execution.stop(grace)
        elif "running" in self.state:
            self._end(0, "Completed")

    def status(self) -> Json:
        return {
            "name": self.spec["name"],
            "image": self._image,
            "imageID": "",
            "state": self.state,
            "lastState": self._last_state,
            "restartCount": self._restarts,
            "started": self.started,
            "ready": self.ready,
        }

    def _begin(self) -> None:
        if "terminated" in self.state:
            self._last_state = self.state
        self._restarts += bool(self._last_state)
        self._image, self._since = self.spec["image"], time.monotonic()
        self.state = {"running": {"startedAt": timestamp()}}

    def _end(self, code: int, reason: str) -> None:
        ending = {"exitCode": code, "reason": reason, "finishedAt": timestamp(), **self.state["running"]}
        if self.last_words.exists():
            ending["message"] = self.last_words.read_text(errors="replace")[-4096:]
            self.last_words.unlink()
        self.state, self.execution = {"terminated": ending}, None
        # Like a kubelet, restart at once the first time. The later pauses are a tenth of its.
        self._crashes = 0 if time.monotonic() - self._since > 60 else self._crashes
        self._not_before = time.monotonic() + min(2**self._crashes // 2, _MAX_BACKOFF)
        self._crashes += 1
