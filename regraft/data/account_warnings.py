"""What is doubtful about a data set once it has been split."""

import collections
import itertools
import operator
import shlex
from collections.abc import Iterable, Iterator, Mapping

from regraft.data import label_sets
from regraft.data.doubts import Doubt, of_kind
from regraft.data.rows import Row
from regraft.errors import join_first, plural
from regraft.escaping import printable
from regraft.records.manifest import SPLITS_APART
from regraft.settings.data import DoubtKind
from regraft.spool import Spool, sorted_on_disk

_GROUP = ""  # stands for the group among the columns of ids


class LabelWarnings:
    """Is shown every row once, and keeps on disk what it needs of them."""

    def __init__(self) -> None:
        self._names: dict[str, Spool[str]] = collections.defaultdict(Spool)  # by their warning
        self._keys: Spool[tuple[str, str, str]] = Spool()  # a column, its value, and the row's split
        self._leaked: Spool[str] = Spool()
        self._blank: Spool[tuple[str, str]] = Spool()  # a name, and why
        self._blank_per_label = collections.Counter[str]()
        self._labels: set[str] = set()

    def see(self, row: Row, split: str) -> None:
        """`split` is empty for a row that is left out."""
        if row.warning:
            self._names[row.warning].append(row.name)
        if split and row.blank:
            self._blank.append((row.name, row.blank))
            self._blank_per_label.update(label_sets.members(row.label))
        if row.original and row.original.leaked:
            self._leaked.append(row.original.name)
        if row.label and row.digest:
            self._labels.update(label_sets.members(row.label))
        if split in SPLITS_APART:
            return
        if split and row.group:
            self._keys.append((_GROUP, row.group, split))
        if split and row.ids:
            self._keys.extend((column, value, split) for column, value in row.ids.items())

    def blank(self, per_label: Mapping[str, int], share: float) -> tuple[list[Doubt], list[str]]:
        """Returns a doubt if over a share of some label's examples come out blank, or else any warning."""
        if not self._blank:
            return [], []
        name, reason = min(self._blank)
        text = f"{plural(len(self._blank), 'image')} would come out blank or flat. {name} {reason}."
        if any(count > max(1, share * per_label[label]) for label, count in self._blank_per_label.items()):
            return of_kind(DoubtKind.BLANK_IMAGES, text), []
        return [], [printable(text)]

    def messages(self, per_label: Mapping[str, Mapping[str, int]], coverage: bool) -> list[str]:
        """Takes each split's count of each label. `coverage` warns of the labels that a split lacks."""
        messages = []
        for text, names in sorted(self._names.items()):
            messages.append(text.format(f"{len(names):,} ({join_first(sorted_on_disk(names), 3)})"))
        messages += self._straddling()
        for name, present in per_label.items() if coverage else ():
            if missing := self._labels - present.keys():
                messages.append(f"The {name} split has no examples of: {join_first(sorted(missing), 20)}.")
        if self._leaked:
            leaked = join_first(name for name, _ in itertools.groupby(sorted_on_disk(self._leaked)))
            messages.append(f"Copies in several splits were kept only in the held-out one: {leaked}.")
        return list(map(printable, messages))

    def _straddling(self) -> Iterator[str]:
        for column, keys in itertools.groupby(sorted_on_disk(self._keys), operator.itemgetter(0)):
            shared = join_first(_in_several_splits(keys), 5 if column == _GROUP else 3)
            if shared and column == _GROUP:
                yield f"These groups lie in several splits, so scores may be too high: {shared}."
            elif shared:
                yield (
                    f'Rows with the same "{column}" lie in several splits, so scores may be too high: '
                    f"{shared}. If such rows are alike, keep them together with --group-column "
                    f"{shlex.quote(column)}; if not, give --group-column none."
                )


def _in_several_splits(keys: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    for value, same in itertools.groupby(keys, operator.itemgetter(1)):
        if len({split for _, _, split in same}) > 1:
            yield value
