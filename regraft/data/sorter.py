"""Decides on Beam what becomes of every hashed row, for a task of any kind."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from regraft.data import accounting, corrections, label_review, transforms, twins
from regraft.data.accounting import Account
from regraft.data.beam import beam
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.data.separation import separate
from regraft.data.transforms import AssignSplits, FindDuplicates, SortedBucket, SortRows
from regraft.settings import RecordOptions


class Sorter:
    """Corrects, deduplicates, splits and orders rows, in a scratch folder that the workers share."""

    def __init__(self, scratch: str, options: RecordOptions, buckets: int) -> None:
        self._scratch = scratch
        self._options = options
        self._buckets = buckets
        self._sorting = SortRows(f"{scratch}/sorted", options, buckets)
        self._sorted: list[SortedBucket] = []

    def add(self, usable: Any, unreadable: Any, listing: Listing, labels: Iterable[str]) -> None:
        """Adds its transforms to the pipeline of two collections of rows. `labels` are those in the data."""
        options = self._options
        if listing.corrections:
            changes = corrections.by_key(listing.corrections)
            usable |= "Correct" >> beam.Map(corrections.corrected, changes, corrections.with_bars(labels))
        if options.split == "none":
            usable |= "IgnoreSplits" >> beam.Map(_without_split)
        unique, duplicates, conflicting = usable | FindDuplicates(f"{self._scratch}/copies", self._buckets)
        unique |= AssignSplits(options.percentages, options.split_seed)
        if options.keep_duplicates:
            duplicates |= "KeepDuplicates" >> AssignSplits(options.percentages, options.split_seed)
        _ = (unique, duplicates, unreadable, conflicting) | self._sorting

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
        separation = separate(self._rows, find_twins, options)
        self._sorted = transforms.separated(self._sorted, separation, f"{self._scratch}/separated", options)
        supplied = () if options.split == "none" else supplied
        account = accounting.account_of(self._rows(), supplied, separation, listing, options, has_classes)
        return label_review.reviewed(account, listing, self._rows) if has_classes else account

    def _rows(self) -> Iterable[Row]:
        return transforms.sorted_rows(self._sorted)

    def plans(self) -> list[str]:
        """Returns the path of each shard's `ShardPlan`, once the rows have their `account`."""
        return transforms.save_plans(self._sorted, f"{self._scratch}/plans", self._options)


def _without_split(row: Row) -> Row:
    return row.but(split="")
