"""Images from any source, as sharded TFRecords.

Two Beam pipelines do the work: one decodes, deduplicates, splits and sorts every example, and one writes
the shards. Only references pass between them, so no pixels are shuffled and bad data fails before any is
written.
"""

import functools
from collections.abc import Iterable, Sequence

from regraft import progress, storage
from regraft.data import accounting, corrections, dask_cluster, label_review, manifest_writer, transforms
from regraft.data.accounting import Account
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.data.preprocess import Examples
from regraft.data.rows import Row
from regraft.data.separation import separate
from regraft.data.transforms import AssignSplits, FindDuplicates, SortedBucket, SortRows
from regraft.data.twins import Sketched
from regraft.records.manifest import Manifest
from regraft.storage import outputs
from regraft.tasks.images.data import twins
from regraft.tasks.images.data.scan import Packing, ReadListedImages, metering
from regraft.tasks.images.data.writing import WritePlannedShards
from regraft.tasks.images.settings import ImageSettings


class ImageExamples(Examples[ImageSettings]):
    @classmethod
    def need_shared_folder(cls, listing: Listing, options: ImageSettings, out: str) -> bool:
        return is_shared(options.beam, out) or (storage.is_bucket(out) and not _has_room(listing, out))

    @classmethod
    def twins_of(
        cls, records: str, split: str, examples: Sequence[Sketched], known: Iterable[Sketched]
    ) -> set[int]:
        return twins.in_records(records, split, examples, known)

    def read(self) -> Account:
        out = self.workspace.out
        if not out:  # then nothing is copied, and nothing runs elsewhere
            options = self.options.model_copy(update={"beam": None})
            return _sort(self.listing, self.workspace.scratch, options, "none")[0]
        is_here = _has_room(self.listing, out) and not is_shared(self.options.beam, out)
        packing: Packing = "remote" if is_here else "needed"
        account, self._buckets = _sort(self.listing, self.workspace.scratch, self.options, packing)
        return account

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = manifest_writer.plan(self.listing, account, self.options)
        plans = transforms.save_plans(self._buckets, f"{self.workspace.scratch}/plans", self.options)
        with progress.meter("Writing records", manifest.written), pipeline(self.options.beam) as running:
            _ = running | beam.Create(plans) | "WriteShards" >> WritePlannedShards(folder)
        return manifest


def _has_room(listing: Listing, out: str) -> bool:
    return outputs.has_room_for(out, 2 * listing.size())  # for the packs, and for the shards


def _sort(
    listing: Listing, scratch: str, options: ImageSettings, packing: Packing
) -> tuple[Account, list[SortedBucket]]:
    # An archive is unpacked in this machine's cache, which a disk that the workers share does not hold.
    is_unpacked = dask_cluster.is_named_in(options.beam) and any(source.archive for source in listing.sources)
    upload = is_shared(options.beam, scratch) or is_unpacked
    check_workers(options.beam, scratch, () if is_unpacked else listing.samples(upload))
    reading = ReadListedImages(listing, f"{scratch}/read", packing, upload)
    sorting = SortRows(f"{scratch}/sorted", options, buckets := reading.buckets)
    with metering(listing), pipeline(options.beam) as running:
        images, unreadable = running | "ReadImages" >> reading
        if listing.corrections:
            changes = corrections.by_key(listing.corrections)
            whole = corrections.with_bars(file.label for file in listing.files)
            images |= "Correct" >> beam.Map(corrections.corrected, changes, whole)
        if options.split == "none":
            images |= "IgnoreSplits" >> beam.Map(_without_split)
        unique, duplicates, conflicting = images | FindDuplicates(f"{scratch}/copies", buckets)
        unique |= AssignSplits(options.percentages, options.split_seed)
        if options.keep_duplicates:
            duplicates |= "KeepDuplicates" >> AssignSplits(options.percentages, options.split_seed)
        _ = (unique, duplicates, unreadable, conflicting) | sorting

    naming = reading.naming()
    hashed = sorting.results()
    find_twins = functools.partial(twins.among_rows, files=reading.miniature_files())
    separation = separate(lambda: transforms.sorted_rows(hashed), find_twins, options)
    results = transforms.separated(hashed, separation, f"{scratch}/separated", options)
    sources = naming.sources
    supplied = set() if options.split == "none" else naming.supplied()
    counted = listing.model_copy(update={"sources": sources})
    account = accounting.account_of(transforms.sorted_rows(results), supplied, separation, counted, options)
    return label_review.reviewed(account, counted, lambda: transforms.sorted_rows(results)), results


def _without_split(row: Row) -> Row:
    return row.but(split="")
