"""The preprocess step: images from any source to sharded TFRecords.

Two Beam pipelines do the work: one decodes, deduplicates, splits and sorts every example, and one writes
the shards. Only references pass between them, so no pixels are shuffled and bad data fails before any is
written.
"""

import dataclasses

from regraft import progress, storage
from regraft.data import accounting, label_checks, manifest_writer, transforms
from regraft.data.accounting import Account
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.data.shuffle import buckets_for
from regraft.data.transforms import AssignSplits, FindDuplicates, SortedBucket, SortRows
from regraft.records.manifest import Manifest
from regraft.settings import PreprocessOptions
from regraft.storage import outputs
from regraft.tasks.images.data.scan import Packing, ReadListedImages, metering
from regraft.tasks.images.data.writing import WritePlannedShards
from regraft.tasks.images.sources import reader_of

# No image in a shard takes fewer bytes, which bounds its rows before it is read.
_SMALLEST_IMAGE = 100


def account_for(listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
    """Reads every example on this machine, and decides what becomes of it. No image is copied."""
    return _sort(listing, scratch, options.model_copy(update={"beam": None}), "none")[0]


def _sort(
    listing: Listing, scratch: str, options: PreprocessOptions, packing: Packing
) -> tuple[Account, list[SortedBucket]]:
    sharded = [reader_of(source).SHARDED for source in listing.sources]
    buckets = buckets_for(sum(f.size // _SMALLEST_IMAGE if sharded[f.source] else 1 for f in listing.files))
    reading = ReadListedImages(listing, f"{scratch}/read", packing, is_shared(options.beam, scratch))
    sorting = SortRows(f"{scratch}/sorted", options, buckets)
    with metering(listing), pipeline(options.beam) as running:
        images, unreadable = running | "ReadImages" >> reading
        if options.split == "none":
            images |= "IgnoreSplits" >> beam.Map(_without_split)
        unique, duplicates, conflicting = images | FindDuplicates(f"{scratch}/copies", buckets)
        left_out = [unreadable, conflicting]
        if options.keep_duplicates:
            unique = (unique, duplicates) | "KeepDuplicates" >> beam.Flatten()
        else:
            left_out.append(duplicates)
        kept = unique | AssignSplits(options.split, options.split_seed)
        _ = (kept, *left_out) | beam.Flatten() | sorting

    naming, results = reading.naming(), sorting.results()
    sources, supplied = naming.sources, set() if options.split == "none" else naming.supplied()
    counted = listing.model_copy(update={"sources": sources})
    account = accounting.account_of(transforms.sorted_rows(results), supplied, counted, options)
    examples = {
        (split, label): n for split in account.splits for label, n in account.per_label(split).items()
    }
    objections, doubts = label_checks.find_impossible(examples)
    warnings = [*(text for source in sources for text in source.warnings), *doubts, *account.warnings]
    objections = [text for source in sources for text in source.objections] or objections
    return dataclasses.replace(account, warnings=warnings, objections=objections), results


def _without_split(row: Row) -> Row:
    return row.but(split="")


def preprocess(
    listing: Listing, out: str, options: PreprocessOptions, for_training: bool = False, rejects_dir: str = ""
) -> Manifest:
    """Writes shards, rejected.csv, duplicates.csv and, last, the manifest.

    Args:
        listing: The files to read.
        out: The folder to write.
        options: How to split and shard.
        for_training: Whether to refuse data with impossible labels or an empty split.
        rejects_dir: The folder that lists the rejected rows if there are too many. By default, `out`.

    Returns:
        The manifest.
    """
    outputs.refuse_outputs_inside(listing.locations(), out)
    has_room = outputs.has_room_for(out, 2 * listing.size())  # for the packs, and for the shards
    shared = is_shared(options.beam, out) or (storage.is_bucket(out) and not has_room)
    with outputs.staged(out, Manifest.FILE, shared=shared) as staging:
        check_workers(options.beam, scratch := f"{staging}/scratch")
        account, buckets = _sort(listing, scratch, options, "remote" if has_room and not shared else "needed")
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        if for_training:
            accounting.refuse_unclassifiable(account, options)
        manifest = manifest_writer.plan(listing, account, options)
        plans = transforms.save_plans(buckets, f"{scratch}/plans", options)
        with progress.meter("Writing records", manifest.written), pipeline(options.beam) as running:
            _ = running | beam.Create(plans) | "WriteShards" >> WritePlannedShards(staging)
        storage.remove_folder(scratch)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, f"{len(manifest.labels):,} classes")
    return manifest
