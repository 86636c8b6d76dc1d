"""Durations, quantities, selectors, conditions and patches."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline import (
    ConfigMap,
    LabelSelector,
    Terminal,
    condition,
    format_duration,
    format_quantity,
    merge_patch,
    parse_duration,
    parse_quantity,
    satisfies,
    with_condition,
)

JSON = st.recursive(
    st.integers(0, 2) | st.sampled_from(["", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.sampled_from("xyz"), JSON)


@pytest.mark.parametrize(
    ("text", "seconds", "printed"),
    [
        ("0", 0, "0s"),
        ("1m", 60, "1m0s"),
        ("1h30m", 5400, "1h30m0s"),
        (" 1H 5S", 3605, "1h0m5s"),
        ("-1.5s", -1.5, "-1.5s"),
        ("250ms", 0.25, "250ms"),
    ],
)
def test_durations_read_and_print_as_in_go(text, seconds, printed):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, printed)


@pytest.mark.parametrize("text", ["", "5", "1d", "s", "1..5s"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [("500m", "0.5"), ("1Gi", 2**30), ("1.5k", 1500), ("1e3", 1000), ("1E", 10**18), (2, 2), (" 1M ", 10**6)],
)
def test_quantities(text, value):
    assert parse_quantity(text) == Decimal(value)


@given(st.integers(0, 2**62), st.sampled_from([1, 1000]), st.booleans())
def test_a_printed_quantity_reads_back(amount, divisor, binary):
    value = Decimal(amount) / divisor
    assert parse_quantity(format_quantity(value, binary=binary)) == value


@pytest.mark.parametrize(
    ("operator", "values", "text", "matches"),
    [
        ("In", ["b", "a"], "k in (a,b)", [True, False, False]),
        ("NotIn", ["a"], "k notin (a)", [False, True, True]),
        ("Exists", [], "k", [True, True, False]),
        ("DoesNotExist", [], "!k", [False, False, True]),
    ],
)
def test_selectors(operator, values, text, matches):
    selector = LabelSelector.parse({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]})
    assert (selector.text(), [selector.matches(labels) for labels in ({"k": "a"}, {"k": "z"}, {})]) == (text, matches)


def test_a_conditions_times_move_only_with_it():
    old = condition("Ready", True, "Fine") | {"lastTransitionTime": "then", "lastUpdateTime": "then"}
    assert with_condition([old], condition("Ready", True, "Fine")) == [old]
    (reworded,) = with_condition([old], condition("Ready", True, "Better"))
    assert (reworded["lastTransitionTime"], reworded["lastUpdateTime"] == "then") == ("then", False)
    assert with_condition([old], condition("Ready", False, "Fine"))[0]["lastTransitionTime"] != "then"


def merged(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    changed = {key: merged(base.get(key), value) for key, value in patch.items() if value is not None}
    return {key: value for key, value in base.items() if key not in patch} | changed


@given(DOCUMENTS, DOCUMENTS)
def test_a_merge_patch_leads_from_old_to_new_and_is_empty_only_if_they_agree(old, new):
    patch = merge_patch(old, new)
    assert merged(old, patch) == new
    assert bool(patch) == (old != new)


@pytest.mark.parametrize(
    ("live", "wanted", "expected"),
    [
        ({"a": 1, "defaulted": 2}, {"a": 1, "empty": [], "off": False}, True),
        ({"limits": {"cpu": "1"}}, {"limits": {"cpu": "1000m"}}, True),
        ({"data": {"cpu": "1"}}, {"data": {"cpu": "1000m"}}, False),
        ({"c": [{"name": "proxy"}, {"name": "app", "x": 1}]}, {"c": [{"name": "app"}]}, True),
        ({"args": ["a", "b"]}, {"args": ["a"]}, False),
        ({"replicas": 1}, {"replicas": 0}, False),
        ({}, {"a": {"b": 1}}, False),
    ],
)
def test_what_counts_as_already_applied(live, wanted, expected):
    assert satisfies(live, wanted) is expected


@pytest.mark.parametrize("name", ["..", "a/b", "../../secrets/x"])
def test_a_name_cannot_reach_another_path(name):
    with pytest.raises(Terminal, match="not a valid name"):
        ConfigMap.path("default", name)
    assert ConfigMap.path("default", "a?watch=1").endswith("/a%3Fwatch%3D1")
