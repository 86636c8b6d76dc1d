"""Kubernetes resource quantities, such as `500m` and `1Gi`."""

import re
from decimal import ROUND_UP, Decimal

_BINARY = {suffix: Decimal(1024) ** power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
_DECIMAL = {
    suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), -3)
}
QUANTITY_PATTERN = r"^([+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$"
_QUANTITY = re.compile(QUANTITY_PATTERN)


def parse_quantity(value: str | float) -> Decimal:
    """Raises `ValueError`. Letter case matters: `1m` is a thousandth and `1M` a million."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a quantity; write it like 2, 500m, 128Mi or 1Gi")
    suffix = match[4] or ""
    return Decimal(match[1]) * (_BINARY.get(suffix) or _DECIMAL.get(suffix) or Decimal(f"1{suffix}"))


def format_quantity(value: Decimal | int, *, binary: bool = False) -> str:
    """With the largest suffix that keeps it whole; `binary` prefers Ki, Mi and Gi, as for memory."""
    amount = Decimal(value)
    if not amount:
        return "0"
    for units in (_BINARY, _DECIMAL) if binary else (_DECIMAL,):
        for suffix, size in reversed(units.items()):
            if (count := amount / size) == count.to_integral_value():
                return f"{int(count)}{suffix}"
    return f"{int((amount / _DECIMAL['n']).to_integral_value(ROUND_UP))}n"
