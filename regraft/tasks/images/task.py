"""Image classification as a `Task`.

Each function imports its own part, so that a step pays for TensorFlow or Beam only if it uses them.
"""

import base64
from collections.abc import Sequence
from typing import Any

from regraft import progress
from regraft.checkpoints.strip import Inspection
from regraft.data import accounting
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.errors import RegraftError
from regraft.evaluation.metrics import Evaluation
from regraft.records.manifest import Manifest
from regraft.settings import (
    CheckpointOptions,
    Mode,
    PredictOptions,
    PreprocessOptions,
    SourceOptions,
    TrainingOptions,
    WindowOptions,
)
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Fit, Model
from regraft.tasks.images import recipe, sources
from regraft.tasks.images.sources.image_files import expand_inputs
from regraft.training.protocol import Devices, Job, Start

OWN_HEAD = ""
PREPROCESS_NEEDS_BACKBONE = False


def recognises(path: str) -> bool:
    return True


def list_data(data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
    listing = sources.list_images(data, validation_data, test_data, options)
    for source in listing.sources:
        progress.note(f"Reading {source.location} as {source.about}")
    return listing


def check_data(listing: Listing) -> None:
    sources.refuse_one_class(listing)


def account_for(listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
    from regraft.tasks.images.preprocess import account_for

    return account_for(listing, scratch, options.model_copy(update={"beam": None}), keep=False)


def check_account(account: Account, options: PreprocessOptions) -> None:
    accounting.refuse_untrainable(account, options)
    accounting.refuse_one_class(account)


def check_model(
    backbone: str, name: str, mode: Mode, options: TrainingOptions, windowing: WindowOptions
) -> Fit:
    size = recipe.check_model(backbone, name, mode, options)
    return Fit(f"at {size} px", size)


def preprocess(
    listing: Listing,
    out: str,
    options: PreprocessOptions,
    for_training: bool,
    lists: str = "",
    backbone: str = "",
) -> Manifest:
    from regraft.tasks.images.preprocess import preprocess

    return preprocess(listing, out, options, for_training, lists)


def training(records: str, start: Start, options: TrainingOptions, devices: Devices, work: str) -> Job:
    from regraft.tasks.images.train import ImageJob

    return ImageJob(records, start, options, devices, work)


def import_model(inspection: Inspection, typed: str, options: CheckpointOptions) -> str:
    return ""


def load(folder: str, options: PredictOptions) -> Model:
    from regraft.tasks.images.predict import ImageModel

    return ImageModel(folder)


def read_inputs(typed: Sequence[Any]) -> list[Any]:
    if not all(isinstance(item, str) for item in typed):
        raise RegraftError("This model labels images, and answers no questions. Name image files.")
    return expand_inputs(list(typed))


def read_instance(instance: Any, index: int) -> Any:
    from regraft.tasks.images import decoding

    for key in ("image_bytes", "content", "b64"):
        instance = instance.get(key, instance) if isinstance(instance, dict) else instance
    try:
        data = base64.b64decode("".join(instance.split()).replace("-", "+").replace("_", "/"), validate=True)
    except (AttributeError, TypeError, ValueError):
        raise RegraftError('it is not like {"image_bytes": {"b64": "..."}}, with a file in base64.') from None
    return decoding.normalise(data).data


def describe_prediction(given: Any, prediction: Any) -> dict[str, Any]:
    return {"input": given, "label": prediction.label, "probability": prediction.probability}


def evaluate(
    model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
) -> Evaluation:
    from regraft.tasks.images.evaluate import evaluate

    return evaluate(model, records, split, out, cache)


def report_section(evaluation: str, records: str, findings: str) -> str:
    from regraft.tasks.images import report

    return report.section(evaluation, records, findings)
