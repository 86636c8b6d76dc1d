"""kombu's Redis transports, changed so that a message which is not Celery's does not end the worker."""

from typing import Any

from kombu.transport import TRANSPORT_ALIASES, redis

from towline.workers.logs import log


def _tolerant(base: Any) -> Any:
    class Channel(base.Channel):  # type: ignore[misc]
        # The queue sends again what a worker did not finish, so kombu need not put it back, or dump it to a file.
        do_restore = False

        def _brpop_read(self, **options: Any) -> Any:
            try:
                return super()._brpop_read(**options)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                log.warning("dropped a malformed message", error=type(error).__name__)
                return True

    return type(base.__name__, (base,), {"Channel": Channel})


Transport = _tolerant(redis.Transport)
SentinelTransport = _tolerant(redis.SentinelTransport)


def use_tolerant_transports() -> None:
    TRANSPORT_ALIASES.update(dict.fromkeys(("redis", "rediss"), f"{__name__}:Transport"))
    TRANSPORT_ALIASES["sentinel"] = f"{__name__}:SentinelTransport"
