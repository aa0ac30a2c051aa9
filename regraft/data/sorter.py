"""Decides on Beam what becomes of every hashed row, for a task of any kind."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from regraft.data import accounting, corrections, label_map, label_review, transforms, twins
from regraft.data.accounting import Account
from regraft.data.beam import beam
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.data.separation import separate
from regraft.data.splits import TRAIN, VALIDATION
from regraft.data.tables.labels import normalised
from regraft.data.transforms import AssignSplits, FindDuplicates, SortedBucket, SortRows
from regraft.data.unlabelled import UNLABELLED, is_placeholder
from regraft.records.manifest import NONE_TEST, NONE_VALIDATION, UNLABELLED_SPLIT
from regraft.settings import RecordOptions


class Sorter:
    """Corrects, deduplicates, splits and orders rows, in a scratch folder that the workers share."""

    def __init__(self, scratch: str, options: RecordOptions, buckets: int) -> None:
        self._scratch = scratch
        self._options = options
        self._buckets = buckets
        self._sorting = SortRows(f"{scratch}/sorted", options, buckets)
        self._sorted: list[SortedBucket] = []
        self._classes: list[str] = []

    def add(self, usable: Any, unreadable: Any, listing: Listing, labels: Iterable[str]) -> None:
        """Adds its transforms to the pipeline of two collections of rows. `labels` are those in the data."""
        options = self._options
        if listing.reading.classes:
            usable |= "Unlabelled" >> beam.Map(_without_placeholder)
        if listing.corrections:
            changes = corrections.by_key(listing.corrections)
            usable |= "Correct" >> beam.Map(corrections.corrected, changes, corrections.with_bars(labels))
        # Where an example may have any number of labels, to be out of scope is to have none.
        none_label = listing.reading.settings.get("none_label") if listing.multi_label else None
        set_aside = []
        if new_names := label_map.combined(
            listing.reading.label_map, {none_label: None} if none_label else {}
        ):
            mapped = usable | "MapLabels" >> beam.Map(label_map.applied, new_names)
            usable = mapped | "Kept" >> beam.Filter(lambda row: not row.problem)
            set_aside.append(mapped | "Dropped" >> beam.Filter(transforms.is_rejected))
        if options.split == "none":
            usable |= "IgnoreSplits" >> beam.Map(_without_split)
        unique, duplicates, conflicting = usable | FindDuplicates(f"{self._scratch}/copies", self._buckets)
        unique |= AssignSplits(options.percentages, options.split_seed)
        if options.keep_duplicates:
            duplicates |= "KeepDuplicates" >> AssignSplits(options.percentages, options.split_seed)
        _ = (unique, duplicates, unreadable, conflicting, *set_aside) | self._sorting

    def account(
        self,
        listing: Listing,
        supplied: Collection[str],
        find_twins: Callable[[Iterable[Row]], Iterable[twins.Pair]],
        has_classes: bool = True,
    ) -> Account:
        """Keeps twins and groups together and adds up the rows, once the pipeline has run.

        Args:
            listing: With the rows of each source counted.
            supplied: The splits that the data names itself.
            find_twins: The task's.
            has_classes: Whether the labels are classes, which are then reviewed.
        """
        options = self._options
        self._sorted = self._sorting.results()
        self._classes = list(listing.reading.classes)

        def labelled() -> Iterable[Row]:
            return (row for row in self._rows() if not (self._classes and row.label == UNLABELLED))

        separation = separate(labelled, find_twins, options)
        none_label = normalised(listing.reading.settings.get("none_label", ""))

        def placed(row: Row) -> Row:
            row = separation.applied(row, options.keep_duplicates)
            if self._classes and row.label == UNLABELLED and not row.problem:
                return row.but(split=UNLABELLED_SPLIT, label="")
            return _set_apart(row) if none_label and row.label == none_label else row

        if separation.changes or none_label or self._classes:
            self._sorted = transforms.sorted_again(
                self._sorted, placed, f"{self._scratch}/separated", options
            )
        supplied = () if options.split == "none" else supplied
        account = accounting.account_of(self._rows(), supplied, separation, listing, options, has_classes)
        account = label_review.with_unknown_names(account, listing, self._rows)
        return label_review.reviewed(account, listing, self._rows) if has_classes else account

    def _rows(self) -> Iterable[Row]:
        return transforms.sorted_rows(self._sorted)

    def plans(self) -> list[str]:
        """Returns the path of each shard's `ShardPlan`, once the rows have their `account`."""
        return transforms.save_plans(self._sorted, f"{self._scratch}/plans", self._options, self._classes)


def _set_apart(row: Row) -> Row:
    """Moves an example that is out of scope. None is trained on, so all but the test's tune the rule."""
    if row.problem:
        return row
    split = NONE_VALIDATION if row.split in (TRAIN, VALIDATION) else NONE_TEST
    return row.but(split=split, label="", source_id=None, former_label=row.former_label or row.label)


def _without_placeholder(row: Row) -> Row:
    return row.but(label=UNLABELLED) if is_placeholder(row.label) or not row.label else row


def _without_split(row: Row) -> Row:
    return row.but(split="")
