"""Tells which examples are new to a model: it has seen neither them, nor their twins or groups."""

import contextlib
import itertools
from collections.abc import Iterable

from regraft.data import label_map, label_sets
from regraft.data.example_index import Example, ExampleIndex
from regraft.data.twins import Sketched
from regraft.errors import RegraftError
from regraft.model_card import Lineage, ModelCard
from regraft.objectives.results import map_to_model_labels
from regraft.records.manifest import Manifest
from regraft.settings import RecordOptions
from regraft.settings.data import DoubtKind
from regraft.spool import HashedSet
from regraft.tasks import task_named


def unseen_rows(
    model: str, records: str, split: str, by_folds: bool = False, count_validated: bool = False
) -> list[int]:
    """Returns the positions in a split of the examples that are new to a model and its ancestors.

    Args:
        model: A local model folder.
        records: A folder of records.
        split: One of its splits, or "all".
        by_folds: Whether the model answers as after `Model.use_folds`.
        count_validated: Whether an example counts as new if it was only validated on.
    """
    lineage = Lineage.of_model(model)
    data = _Data(records, split, ModelCard.read(model))
    seen = data.seen_by(lineage, count_validated)
    if by_folds and (folded := set(lineage.head_only)):
        seen = {row for row in seen if data.scored[row].digest not in folded}
        seen |= data.seen_by(lineage.without_head(), count_validated)
    return [row for row in range(len(data.scored)) if row not in seen]


class _Data:
    def __init__(self, records: str, split: str, card: ModelCard) -> None:
        self._records = records
        self._split = split
        self._index = ExampleIndex.read(records)
        self._manifest = Manifest.read(records)
        self._new_names = self._manifest.reading.label_map
        self._card = card.renamed(self._new_names)
        self._options = RecordOptions(allow=self._manifest.settings.get("allow"))
        self.scored = list(self._index.examples(split))

    def _keys(self, example: Example) -> set[str]:
        group = "" if self._options.allows(DoubtKind.SHARED_GROUPS) else example.group
        return {example.digest, group, self._index.links.get(example.digest, "")} - {""}

    def seen_by(self, lineage: Lineage, count_validated: bool) -> set[int]:
        known = HashedSet(lineage.trained() if count_validated else lineage.examples)
        # Twins that are both in the data were linked as it was read, so only the others need a search.
        links = self._index.links
        present = HashedSet(
            itertools.chain(self._index.digests(), (one for one in links if links[one] in links))
        )
        absent = (row for row in lineage.sketched() if row[0] not in present and row[0] in known)
        twins = self._twins_of(
            Sketched(label_map.renamed(label, self._new_names), sketch) for _, label, sketch in absent
        )
        left_out = (Example("", "", digest) for digest in links)
        used = (one for one in itertools.chain(self._index.examples(), left_out) if one.digest in known)
        seen = itertools.chain(used, (self.scored[row] for row in twins))
        wanted = set[str]().union(*map(self._keys, self.scored))
        shared = wanted.intersection(key for example in seen for key in self._keys(example))
        return {row for row, example in enumerate(self.scored) if self._keys(example) & shared}

    def _twins_of(self, known: Iterable[Sketched]) -> set[int]:
        if self._options.allows(DoubtKind.TWINS):
            return set()
        names = dict[str, str]()
        with contextlib.suppress(RegraftError):  # with no class in common, nothing is a twin
            names = map_to_model_labels(self._manifest.labels, self._card)
        examples = [
            Sketched(
                label_sets.of(names.get(name, name) for name in label_sets.members(one.label)), one.sketch
            )
            for one in self.scored
        ]
        return task_named(self._manifest.task).examples.twins_of(self._records, self._split, examples, known)
