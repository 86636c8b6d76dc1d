"""Times and durations as Kubernetes writes them."""

import re
import time
from datetime import UTC, datetime

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)")
_DURATION = re.compile(rf"[-+]?(0|({_TERM.pattern})+)")


def now() -> datetime:
    return datetime.now(UTC)


def timestamp(moment: datetime | None = None, *, micro: bool = False) -> str:
    """RFC 3339 in UTC; of the present by default."""
    if moment is None and not micro:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time()))
    text = (moment or now()).astimezone(UTC).isoformat(timespec="microseconds" if micro else "seconds")
    return text.replace("+00:00", "Z")


def parse_time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_duration(text: str) -> float:
    """The seconds in a Go duration such as `1h30m`. Raises `ValueError`."""
    compact = "".join(text.split()).lower()
    if not _DURATION.fullmatch(compact):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 15m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(compact))
    return -seconds if compact.startswith("-") else seconds


def format_duration(seconds: float) -> str:
    """As Go prints it: 60 is `1m0s`."""
    nanos = round(abs(seconds) * 1e9)
    if not nanos:
        return "0s"
    sign = "-" if seconds < 0 else ""
    for unit, digits in (("ns", 0), ("µs", 3), ("ms", 6)):
        if nanos < 10 ** (digits + 3):
            return f"{sign}{_decimal(nanos, digits)}{unit}"
    minutes, nanos = divmod(nanos, 60 * 10**9)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{sign}{larger}{_decimal(nanos, 9)}s"


def _decimal(value: int, digits: int) -> str:
    whole, part = divmod(value, 10**digits)
    return f"{whole}.{part:0{digits}}".rstrip("0").rstrip(".") if part else str(whole)
