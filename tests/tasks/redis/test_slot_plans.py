"""Slot sets and layouts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline.tasks.redis.slots import ALL, COUNT, Slots, chosen_layout, even_layout, resized_layout

SETS = st.sets(st.integers(0, COUNT - 1) | st.integers(0, 20), max_size=40)


@given(SETS, SETS, st.integers(0, 50))
def test_slots_behave_as_a_set_and_survive_being_written_down(one, other, count):
    a, b = Slots.of(one), Slots.of(other)
    assert [set(a | b), set(a & b), set(a - b)] == [one | other, one & other, one - other]
    assert Slots.parse(str(a)) == a
    assert list(a.lowest(count)) == sorted(one)[:count]
    assert list(a.highest(count)) == sorted(one)[max(0, len(one) - count) :]


def test_three_to_four_takes_the_highest_slots_of_each_shard():
    layout = resized_layout(even_layout(3), 4)
    assert list(map(str, layout)) == ["0-4095", "5462-9557", "10923-15018", "4096-5461,9558-10922,15019-16383"]


def test_four_to_three_hands_out_the_leavers_lowest_slots_first():
    layout = resized_layout(even_layout(4), 3)
    assert list(map(str, layout)) == ["0-4095,12288-13653", "4096-8191,13654-15018", "8192-12287,15019-16383", ""]


@given(st.lists(st.integers(3, 16), min_size=2, max_size=5))
def test_any_resize_is_even_complete_and_moves_no_slot_needlessly(sizes):
    layout = even_layout(sizes[0])
    for size in sizes[1:]:
        resized = resized_layout(layout, size)
        assert Slots.union(resized) == ALL
        assert [len(slots) for slots in resized[:size]] == [len(slots) for slots in even_layout(size)]
        assert not any(resized[size:])
        assert all(not (old - new) or not (new - old) for old, new in zip(layout, resized, strict=False))
        layout = resized


def test_a_layout_may_be_typed_with_spaces():
    assert chosen_layout([" 0 - 5461 ,", "5462-10922\r\n", "10923-16383"], 3) == even_layout(3)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["0-16383"], "1 entries for 3 shards"),
        (["0-100", "100-200", "201-16383"], "slots 100 are given to two"),
        (["0-100", "101-200", "300-16383"], "slots 201-299 are given to no"),
        (["0-100", "", "101-16383"], "shard 1 has no slots"),
        (["0-100", "101-200", "201-16384"], "'201-16384' is not a slot"),
        (["9-1", "x", "y"], "'9-1' is not a slot"),
    ],
)
def test_a_bad_layout_is_explained(entries, message):
    with pytest.raises(ValueError, match=message):
        chosen_layout(entries, 3)
