"""Keeps the work folder of retraining in a bucket from growing.

A cloud's cache never forgets an output. So a change of the data begins a generation, whose listings have new
addresses and thus new cache keys, and what lay there when the one before it began is removed.
"""

import time
from typing import ClassVar

from regraft import storage
from regraft.data.listing import Listing
from regraft.storage.documents import Document

# A run that began sooner than this before another may still be reading.
_LEAST_SECONDS = 12 * 3600
_GROWING = ("shards", "tensorboard", "resume")


class Generation(Document):
    FILE: ClassVar[str] = "generation.json"
    HOLDS: ClassVar[str] = "the state of a work folder"
    REMEDY: ClassVar[str] = "Delete the whole work folder."

    number: int = 0
    began: float
    listing: str = ""  # the last one's address
    earlier: list[str] = []  # noqa: RUF012  (the folders that were there when it began)

    @property
    def name(self) -> str:
        """Returns the start of the paths of its listings, within the work folder."""
        return f"generation-{self.number}/" * bool(self.number)


def save_listing(listing: Listing, work: str) -> str:
    """Stores a listing as `Listing.save` does, in the generation that it belongs to."""

    def saved(generation: Generation) -> str:
        return listing.save(f"{work}/{generation.name}".rstrip("/"))

    generation = Generation.read(work) if Generation.is_in(work) else Generation(began=time.time())
    address = saved(generation)
    if address != generation.listing and time.time() - generation.began > _LEAST_SECONDS:
        for name in generation.earlier:
            storage.remove_folder(f"{work}/{name}")
        present = {
            f"{kind}/{entry.name.partition('/')[0]}"
            for kind in _GROWING
            for entry in storage.walk(f"{work}/{kind}")
        }
        earlier = [f"{generation.name}listings", *sorted(present)]
        generation = Generation(number=generation.number + 1, began=time.time(), earlier=earlier)
        address = saved(generation)
    generation.model_copy(update={"listing": address}).write(work)
    return address
