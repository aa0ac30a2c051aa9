"""What a task lists for the search among views of its examples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from regraft.classification.extraction import View
from regraft.classification.records import Record
from regraft.records.manifest import Manifest

# How a view differs from the backbone as it is given. "model" names another, "depth" is the share of its
# blocks that are kept, and the rest are the task's.
Choices = Mapping[str, Any]
# Takes a backbone.
ViewOf = Callable[[str, Choices], View]


class Change(NamedTuple):
    """A candidate, as a change to the view that is held.

    Attributes:
        name: What messages call it.
        needs: The choices of --search that it is one of.
        when: Tells whether it may help, given the manifest, a few records and the view that is held.
        needs_time: Whether it is tried only with --time-limit.
        megabytes: Of another model's download.
        cost: That model's work, over the default's.
        is_safe: Whether small data gets it untried, as no choice may rest on the labels that score it.
        suits_few_labels: Whether those get it untried, if there is a time limit that allows it.
        can_be_tuned: If not, it is left out where fine-tuning is likely to win, which would drop it.
    """

    name: str
    needs: tuple[str, ...]
    choices: Choices
    when: Callable[[Manifest, Iterable[Record], View], bool] = lambda manifest, records, view: True
    needs_time: bool = False
    megabytes: int = 0
    cost: float = 1
    is_safe: bool = False
    suits_few_labels: bool = False
    can_be_tuned: bool = True


class Space(NamedTuple):
    """What a task can choose among.

    Attributes:
        changes: In the order in which they are tried.
        fallbacks: For too little time, from dear to cheap.
        required: Choices without which the data cannot be read.
        smaller: Ways to keep to limits of size and latency, each from dear to cheap.
    """

    view_of: ViewOf
    changes: Sequence[Change]
    fallbacks: Sequence[Change]
    required: Choices | None = None
    smaller: Sequence[Sequence[Change]] = ()

    def everything(self) -> list[Change]:
        return [change for part in (self.changes, self.fallbacks, *self.smaller) for change in part]


def fewer_blocks(steps: int, **besides: Any) -> list[Change]:
    """Returns ever shorter cuts of a transformer. `besides` are choices of size that go with each."""
    needs = ("model", "size") if besides else ("model",)
    return [Change("fewer blocks", needs, {"depth": n / steps, **besides}) for n in range(steps - 1, 0, -1)]
