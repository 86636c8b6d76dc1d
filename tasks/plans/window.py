"""When a rollout may begin."""

import re
from dataclasses import dataclass
from datetime import datetime, time
from functools import cache
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from towline.tasks.plans.api import Window

_WEEK = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAYS = {text: number for number, day in enumerate(_WEEK) for text in (str(number), day[:2], day[:3], day)}
_TIME = re.compile(r"([0-9]{1,2})(?::([0-5][0-9])(?::([0-5][0-9]))?)? ?(am|pm)?")


@dataclass(frozen=True)
class Hours:
    days: frozenset[int]
    """0 is Sunday."""
    start: time
    end: time
    zone: ZoneInfo

    @classmethod
    def of(cls, window: Window) -> Self:
        """Raises `ValueError`."""
        start, end = _time("startTime", window.start_time), _time("endTime", window.end_time)
        return cls(frozenset(map(_day, window.days)), start, end, _zone(window.time_zone))

    def include(self, moment: datetime) -> bool:
        """Hours that cross midnight count on each listed day's own morning and evening."""
        local = moment.astimezone(self.zone)
        clock = local.time().replace(microsecond=0)
        begun, unfinished = clock >= self.start, clock <= self.end
        within = begun and unfinished if self.start <= self.end else begun or unfinished
        return within and local.isoweekday() % 7 in self.days

    def __str__(self) -> str:
        days = ", ".join(_WEEK[day][:3].title() for day in sorted(self.days))
        return f"{days} {self.start}-{self.end} {self.zone.key}" if days else "it lists no days, so it never opens"


def _day(given: int | str) -> int:
    if (day := _DAYS.get(str(given).strip().lower())) is None:
        raise ValueError(f"days: {given!r} is not a day; write it like mon, monday or 1 (0 is Sunday)")
    return day


def _time(field: str, given: int | str | None) -> time:
    if given in (None, ""):
        raise ValueError(f"{field} is missing; a window needs both startTime and endTime")
    parts = _TIME.fullmatch(str(given).strip().lower())
    if not parts or int(parts[1]) > (12 if parts[4] else 23):
        raise ValueError(f"{field}: {given!r} is not a time of day; write it like 08:00, 23:59:59 or 8pm")
    hour = int(parts[1]) % 12 + 12 * (parts[4] == "pm") if parts[4] else int(parts[1])
    return time(hour, int(parts[2] or 0), int(parts[3] or 0))


def _zone(given: str | None) -> ZoneInfo:
    if (name := _zone_names().get((given or "").strip().lower() or "utc")) is None:
        raise ValueError(f"timeZone: {given!r} is not an IANA time zone, such as UTC or Europe/Berlin")
    return ZoneInfo(name)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
