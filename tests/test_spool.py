"""The sequences that lie on disk, against lists, with blocks of three items."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft import spool
from regraft.data.rows import Original, Row
from regraft.spool import HashedSet, Spool, sorted_on_disk
from regraft.storage import fingerprints


@pytest.fixture(autouse=True, scope="module")
def _tiny_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "BLOCK_ITEMS", 3)
        patch.setattr(spool, "SORTED_AT_ONCE", 4)
        patch.setattr(spool, "_MERGED_BLOCK_ITEMS", 3)
        yield


@given(st.lists(st.integers(), max_size=20), st.slices(20))
def test_a_spool_reads_like_a_list(items, part):
    spooled = Spool(items)
    assert len(spooled) == len(items)
    assert list(spooled) == list(spooled) == items
    assert [spooled[n] for n in range(-len(items), len(items))] == items * 2
    assert list(spooled[part]) == items[part]
    with pytest.raises(IndexError):
        spooled[len(items)]


def test_rows_come_back_whole_with_names_that_are_not_utf8():
    rows = [
        Row("p", f"\udcff{n}", "x", ids={"a": "b"}, original=Original("o", "", "", True)) for n in range(7)
    ]
    assert list(Spool(rows)) == rows


@given(st.lists(st.tuples(st.integers(0, 3), st.integers()), max_size=30))
def test_sorting_on_disk_is_stable(items):
    assert list(sorted_on_disk(items, lambda item: item[0])) == sorted(items, key=lambda item: item[0])


@given(st.sets(st.text()), st.text())
def test_a_hashed_set_holds_its_strings_and_no_other(items, other):
    hashed = HashedSet(items)
    assert all(item in hashed for item in items)
    assert (other in hashed) == (other in items)


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_a_streamed_fingerprint_is_that_of_the_whole_json(count):
    rows = [(str(n), "é") for n in range(count)]
    whole = json.dumps([{"test": [], "train": rows}]).encode()
    assert fingerprints.of_long_value({"train": iter(rows), "test": iter([])}) == fingerprints.of_bytes(whole)
    assert fingerprints.of_long_value(iter(rows)) == fingerprints.of_bytes(json.dumps([rows]).encode())
