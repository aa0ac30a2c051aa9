"""Images from any source, as sharded TFRecords.

Two Beam pipelines do the work: one decodes, deduplicates, splits and sorts every example, and one writes
the shards. Only references pass between them, so no pixels are shuffled and bad data fails before any is
written.
"""

import functools
from collections.abc import Iterable, Sequence

from regraft import progress, storage
from regraft.data import dask_cluster, manifest_writer
from regraft.data.accounting import Account
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.data.preprocess import Examples
from regraft.data.sorter import Sorter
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
        account, self._sorter = _sort(self.listing, self.workspace.scratch, self.options, packing)
        return account

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = manifest_writer.plan(self.listing, account, self.options)
        with progress.meter("Writing records", manifest.written), pipeline(self.options.beam) as running:
            _ = running | beam.Create(self._sorter.plans()) | "WriteShards" >> WritePlannedShards(folder)
        return manifest


def _has_room(listing: Listing, out: str) -> bool:
    return outputs.has_room_for(out, 2 * listing.size())  # for the packs, and for the shards


def _sort(listing: Listing, scratch: str, options: ImageSettings, packing: Packing) -> tuple[Account, Sorter]:
    # An archive is unpacked in this machine's cache, which a disk that the workers share does not hold.
    is_unpacked = dask_cluster.is_named_in(options.beam) and any(source.archive for source in listing.sources)
    upload = is_shared(options.beam, scratch) or is_unpacked
    check_workers(options.beam, scratch, () if is_unpacked else listing.samples(upload))
    reading = ReadListedImages(listing, f"{scratch}/read", packing, upload)
    sorter = Sorter(scratch, options, reading.buckets)
    with metering(listing), pipeline(options.beam) as running:
        images, unreadable = running | "ReadImages" >> reading
        sorter.add(images, unreadable, listing, (file.label for file in listing.files))
    naming = reading.naming()
    counted = listing.model_copy(update={"sources": naming.sources})
    find_twins = functools.partial(twins.among_rows, files=reading.miniature_files())
    return sorter.account(counted, naming.supplied(), find_twins), sorter
