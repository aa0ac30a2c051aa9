"""Image classification as a `regraft.task.Task`.

Each function imports its own part, so that a step pays for TensorFlow or Beam only if it uses them.
"""

from regraft import progress
from regraft.errors import RegraftError
from regraft.images import recipe, recognition, sources
from regraft.images.architecture import APPLICATION, KERAS
from regraft.listing import Listing
from regraft.records import accounting
from regraft.records.accounting import Account
from regraft.records.manifest import Manifest
from regraft.settings import PreprocessOptions, SourceOptions, TrainingOptions
from regraft.task import Devices, Evaluation, Job, Model, Start


def list_data(data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
    listing = sources.list_images(data, validation_data, test_data, options)
    for source in listing.sources:
        progress.note(f"Reading {source.location} as {source.about}")
    return listing


def check_data(listing: Listing) -> None:
    labels = {file.label for file in listing.files if file.label}
    if len(labels) < 2 and not any(source.layout for source in listing.sources):
        raise RegraftError(
            f'{listing.locations()[0]} holds only the class "{"".join(labels)}"; a classifier needs two.\n'
            "Name the folder whose subfolders are the classes, or for a list its --label-column."
        )


def account_for(listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
    from regraft.images import ingest

    return ingest.account_for(listing, scratch, options, keep=False)


def check_account(account: Account, options: PreprocessOptions) -> None:
    accounting.refuse_untrainable(account, options)
    accounting.refuse_one_class(account)


def check_model(backbone: str, name: str, options: TrainingOptions) -> int:
    found = recognition.of_backbone(backbone) if backbone else recognition.untrained(name)
    recipe.refuse_unsuited(options, found, from_scratch=not backbone)
    found = found.at_size(options.image_size, options.preset)
    # These are the ones that only loading can vouch for.
    if backbone and found.family in (APPLICATION, KERAS):
        from regraft.images.network import Network

        Network.pretrained(found, backbone, classes=1)
    return found.preprocessing.size


def preprocess(
    listing: Listing, out: str, options: PreprocessOptions, for_training: bool, lists: str = ""
) -> Manifest:
    from regraft.images import ingest

    return ingest.preprocess(listing, out, options, for_training, lists)


def training(records: str, start: Start, options: TrainingOptions, devices: Devices, work: str) -> Job:
    from regraft.images.job import ImageJob

    return ImageJob(records, start, options, devices, work)


def load(folder: str) -> Model:
    from regraft.images.model import ImageModel

    return ImageModel(folder)


def evaluate(model: str, records: str, split: str, out: str) -> Evaluation:
    from regraft.images import scoring

    return scoring.evaluate(model, records, split, out)


def report_section(evaluation: str, records: str) -> str:
    from regraft.images import report

    return report.section(evaluation, records)
