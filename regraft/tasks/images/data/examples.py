"""The preprocess step: images from any source to sharded TFRecords.

Two Beam pipelines do the work: one decodes, deduplicates, splits and sorts every example, and one writes
the shards. Only references pass between them, so no pixels are shuffled and bad data fails before any is
written.
"""

from regraft import progress, storage
from regraft.data import accounting, corrections, dask_cluster, label_review, manifest_writer, transforms
from regraft.data.accounting import Account
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.data.transforms import AssignSplits, FindDuplicates, SortedBucket, SortRows
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import PreprocessOptions
from regraft.storage import outputs
from regraft.tasks.images.data.scan import Packing, ReadListedImages, metering
from regraft.tasks.images.data.writing import WritePlannedShards


def account_for(listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
    """Reads every example on this machine, and decides what becomes of it. No image is copied."""
    return _sort(listing, scratch, options.model_copy(update={"beam": None}), "none")[0]


def _sort(
    listing: Listing, scratch: str, options: PreprocessOptions, packing: Packing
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
        unique |= AssignSplits(options.split, options.split_seed)
        if options.keep_duplicates:
            duplicates |= "KeepDuplicates" >> AssignSplits(options.split, options.split_seed)
        _ = (unique, duplicates, unreadable, conflicting) | sorting

    naming, results = reading.naming(), sorting.results()
    sources, supplied = naming.sources, set() if options.split == "none" else naming.supplied()
    counted = listing.model_copy(update={"sources": sources})
    account = accounting.account_of(transforms.sorted_rows(results), supplied, counted, options)
    return label_review.reviewed(account, counted, lambda: transforms.sorted_rows(results)), results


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
        scratch = f"{staging}/scratch"
        account, buckets = _sort(listing, scratch, options, "remote" if has_room and not shared else "needed")
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        if for_training:
            objective_for(account).refuse_untrainable(account, options)
        manifest = manifest_writer.plan(listing, account, options)
        plans = transforms.save_plans(buckets, f"{scratch}/plans", options)
        with progress.meter("Writing records", manifest.written), pipeline(options.beam) as running:
            _ = running | beam.Create(plans) | "WriteShards" >> WritePlannedShards(staging)
        storage.remove_folder(scratch)
        if listing.corrections:
            corrections.Corrections(corrections=listing.corrections).write(staging)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, manifest_writer.count_of_labels(manifest))
    return manifest
