"""Whatever a user of release 0.1 could type or import is still there, with the same defaults."""

import gzip
import json

import pytest
from release_files import SURFACE
from release_surface import surface

RELEASED = json.loads(gzip.decompress(SURFACE.read_bytes()))
# The one default that differs: a newly compiled pipeline chooses its head. The component's own is as it was.
RELEASED |= {
    f"pipeline {mode}{gated} input:classifier: default": "auto"
    for mode in ("features", "fine-tune")
    for gated in ("", " (gated)")
}


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.parametrize("kind", sorted({fact.split()[0] for fact in RELEASED}))
def test_nothing_that_was_released_is_gone_or_changed(today, kind):
    broken = [
        f"{fact} was {value!r}, and is {repr(today[fact]) if fact in today else 'gone'}"
        for fact, value in RELEASED.items()
        if fact.startswith(f"{kind} ") and (fact not in today or today[fact] != value)
        if not (fact.endswith(": required") and today.get(fact) is False)  # that breaks no caller
    ]
    assert not broken, "\n".join(broken)


def test_nothing_that_was_released_has_gained_a_required_input(today):
    def owner(fact):
        return fact.removesuffix(": required").rpartition(" ")[0]

    released = {owner(fact) for fact in RELEASED if fact.endswith(": required")}
    required = [fact for fact, value in today.items() if fact.endswith(": required") and value]
    assert [fact for fact in required if fact not in RELEASED and owner(fact) in released] == []
