"""Sets of hash slots, and the plans that share them out among shards."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

COUNT = 16384

_RANGE = re.compile(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?")


@dataclass(frozen=True, slots=True, repr=False)
class Slots:
    """A set of slots. It is one big integer, since every pass compares each node's whole map with every other's."""

    bits: int = 0

    @classmethod
    def span(cls, low: int, high: int) -> Self:
        return cls((1 << high + 1) - (1 << low))

    @classmethod
    def of(cls, slots: Iterable[int]) -> Self:
        return cls.union(cls(1 << slot) for slot in slots)

    @classmethod
    def union(cls, parts: Iterable["Slots"]) -> Self:
        bits = 0
        for part in parts:
            bits |= part.bits
        return cls(bits)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `0-1000,1002`. Raises `ValueError`."""
        spans = []
        for part in filter(None, map(str.strip, text.split(","))):
            match = _RANGE.fullmatch(part)
            if not match or not int(match[1]) <= int(match[2] or match[1]) < COUNT:
                raise ValueError(f"{part!r} is not a slot or a rising range of slots within 0-{COUNT - 1}")
            spans.append(cls.span(int(match[1]), int(match[2] or match[1])))
        return cls.union(spans)

    def ranges(self) -> Iterator[tuple[int, int]]:
        rest = self.bits
        while rest:
            lowest = rest & -rest
            carried = rest + lowest
            yield lowest.bit_length() - 1, (carried & -carried).bit_length() - 2
            rest &= carried

    def bounds(self) -> list[int]:
        """The ranges as the arguments of a command: low, high, low, high."""
        return [bound for pair in self.ranges() for bound in pair]

    def lowest(self, count: int) -> Self:
        taken = []
        for low, high in self.ranges():
            if count <= 0:
                break
            taken.append(self.span(low, min(high, low + count - 1)))
            count -= high - low + 1
        return self.union(taken)

    def highest(self, count: int) -> "Slots":
        return self - self.lowest(len(self) - count)

    def bar(self, width: int = 32) -> str:
        """A picture of where these lie among all slots: a cell is full, partly held, or empty."""
        size = COUNT // width
        held = (len(self & Slots.span(start, start + size - 1)) for start in range(0, COUNT, size))
        return "".join("#" if count == size else "+" if count else "." for count in held)

    def brief(self) -> str:
        """For a message, which a fragmented set would flood."""
        parts = str(self).split(",")
        return ",".join(parts[:6]) + (",..." if len(parts) > 6 else "")

    def __or__(self, other: "Slots") -> "Slots":
        return Slots(self.bits | other.bits)

    def __and__(self, other: "Slots") -> "Slots":
        return Slots(self.bits & other.bits)

    def __sub__(self, other: "Slots") -> "Slots":
        return Slots(self.bits & ~other.bits)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __contains__(self, slot: int) -> bool:
        return bool(self.bits >> slot & 1)

    def __iter__(self) -> Iterator[int]:
        for low, high in self.ranges():
            yield from range(low, high + 1)

    def __repr__(self) -> str:
        return ",".join(f"{low}-{high}" if high > low else str(low) for low, high in self.ranges())


NONE = Slots()
ALL = Slots.span(0, COUNT - 1)


def _quotas(shards: int) -> list[int]:
    share, extra = divmod(COUNT, shards)
    return [share + (index < extra) for index in range(shards)]


def even_layout(shards: int) -> list[Slots]:
    layout, rest = [], ALL
    for quota in _quotas(shards):
        layout.append(rest.lowest(quota))
        rest -= layout[-1]
    return layout


def chosen_layout(entries: Sequence[str], shards: int) -> list[Slots]:
    """The layout that a user wrote. Raises `ValueError` unless it gives every slot to exactly one shard."""
    if len(entries) != shards:
        raise ValueError(f"there are {len(entries)} entries for {shards} shards; give one for each shard")
    layout, taken = [Slots.parse(entry) for entry in entries], NONE
    for index, slots in enumerate(layout):
        if not slots:
            raise ValueError(f"shard {index} has no slots")
        if slots & taken:
            raise ValueError(f"slots {(slots & taken).brief()} are given to two shards")
        taken |= slots
    if taken != ALL:
        raise ValueError(f"slots {(ALL - taken).brief()} are given to no shard")
    return layout


def resized_layout(current: Sequence[Slots], shards: int) -> list[Slots]:
    """An even layout over the first `shards` shards that moves as few slots as possible. The rest end up empty."""
    layout = [*current, *[NONE] * (shards - len(current))]
    quotas = _quotas(shards) + [0] * (len(layout) - shards)
    for taker in range(shards):
        for donor in range(len(layout)):
            count = min(quotas[taker] - len(layout[taker]), len(layout[donor]) - quotas[donor])
            if count > 0:
                given = layout[donor].highest(count) if donor < shards else layout[donor].lowest(count)
                layout[donor] -= given
                layout[taker] |= given
    return layout
