"""The preprocess driver: it stages the output, refuses bad data, has a task write, and finishes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from regraft import storage
from regraft.data import corrections, doubts, manifest_writer, twins
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.data.sources.paths import SettingsT
from regraft.errors import Problems
from regraft.records.manifest import Manifest
from regraft.settings import CommonSettings
from regraft.storage import outputs


@dataclass(frozen=True)
class Workspace:
    """What the driver gives a task's `Examples`.

    Attributes:
        scratch: A folder that is removed afterwards.
        backbone: That of a task which needs one. regraft check may have none to give.
        out: Where the records will end up. Empty if none are written.
    """

    scratch: str
    backbone: str = ""
    out: str = ""


class Examples(ABC, Generic[SettingsT]):
    """The examples of one listing: a task reads them, and then writes their records."""

    def __init__(self, listing: Listing, options: SettingsT, workspace: Workspace) -> None:
        self.listing = listing
        self.options = options
        self.workspace = workspace

    @classmethod
    def need_shared_folder(cls, listing: Listing, options: Any, out: str) -> bool:
        """Tells whether the records must be staged where `out` is, as other machines write them."""
        return False

    @classmethod
    def twins_of(
        cls, records: str, split: str, examples: Sequence[twins.Sketched], known: Iterable[twins.Sketched]
    ) -> set[int]:
        """Returns the positions of a split's `examples` that are twins of known ones."""
        return twins.among_equal(examples, known)

    @abstractmethod
    def read(self) -> Account:
        """Reads every row, and decides what becomes of it."""

    @abstractmethod
    def write(self, account: Account, folder: str) -> Manifest:
        """Writes the shards, and returns the manifest that describes them."""

    def summary(self, manifest: Manifest) -> str:
        """Returns what follows the splits' sizes in the message to the user."""
        return manifest_writer.count_of_labels(manifest)


def preprocess(
    kind: type[Examples],
    listing: Listing,
    out: str,
    options: CommonSettings,
    backbone: str = "",
    refuse: Callable[[Account], None] | None = None,
    rejects_dir: str = "",
) -> Manifest:
    """Writes the shards, the lists of the rows that were left out and, last, the manifest.

    Args:
        kind: The task's.
        listing: The data.
        out: The folder to write.
        options: The task's settings.
        backbone: For a task that needs one.
        refuse: Raises for data that cannot be trained on, before anything is written.
        rejects_dir: The folder that lists the rejected rows if there are too many. By default, `out`.
    """
    outputs.refuse_outputs_inside(listing.locations(), out)
    doubts.refuse(listing.doubts(), options)
    with outputs.staged(out, Manifest.FILE, shared=kind.need_shared_folder(listing, options, out)) as staging:
        workspace = Workspace(f"{staging}/scratch", backbone, out)
        examples = kind(listing, options, workspace)
        account = examples.read()
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        problems = Problems()
        with problems.collect():
            doubts.refuse(account.doubts, options)
        if refuse:
            with problems.collect():
                refuse(account)
        problems.raise_any()
        manifest = examples.write(account, staging)
        storage.remove_folder(workspace.scratch)
        if listing.corrections:
            corrections.Corrections(corrections=listing.corrections).write(staging)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, examples.summary(manifest))
    return manifest
