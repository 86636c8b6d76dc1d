"""Label selectors: Kubernetes' full form for specs, and the plain form that watches and reads take."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Literal

from pydantic import Field

from towline.workers.model import Model, Rule

Labels = Mapping[str, str | None]
"""Labels that an object must have. `None` stands for any value."""
NO_LABELS: Labels = MappingProxyType({})

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/)[a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")


def is_label_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text))


def has_labels(labels: Mapping[str, str | None], wanted: Labels) -> bool:
    return all(key in labels and value in (None, labels[key]) for key, value in wanted.items())


def labels_text(wanted: Labels) -> str:
    return ",".join(key if value is None else f"{key}={value}" for key, value in sorted(wanted.items()))


class Requirement(Model):
    key: str = Field(max_length=317)
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[Annotated[str, Field(max_length=63)]] = Field(default_factory=list, max_length=1000)

    rules = (
        Rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def text(self) -> str:
        if self.operator in ("In", "NotIn"):
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class LabelSelector(Model):
    """Matches when every term does; an empty selector matches everything."""

    match_labels: dict[str, Annotated[str, Field(max_length=63)]] = Field(default_factory=dict, max_length=64)
    match_expressions: list[Requirement] = Field(default_factory=list, max_length=64)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return has_labels(labels, self.match_labels) and all(term.matches(labels) for term in self.match_expressions)

    def text(self) -> str:
        """As kubectl's `--selector` takes it, sorted by key."""
        terms = [(key, f"{key}={value}") for key, value in self.match_labels.items()]
        terms += [(term.key, term.text()) for term in self.match_expressions]
        return ",".join(text for _, text in sorted(terms, key=lambda term: term[0]))

    def fault(self) -> str | None:
        """Why Kubernetes would refuse this selector, if it would."""
        terms = [(key, [value]) for key, value in self.match_labels.items()]
        for key, values in terms + [(term.key, term.values) for term in self.match_expressions]:
            if not is_label_key(key):
                return f"{key!r} is not a valid label key"
            if bad := [value for value in values if not is_label_value(value)]:
                return f"{bad[0]!r} is not a valid value for the label {key}"
        return None
