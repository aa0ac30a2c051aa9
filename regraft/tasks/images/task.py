"""The image classification task."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from regraft import progress
from regraft.errors import RegraftError
from regraft.settings import InputOptions, PredictOptions, PreprocessOptions, SourceOptions, TrainingOptions
from regraft.settings.base import Options
from regraft.settings.images import DEFAULT_MODEL, ImageSettings
from regraft.tasks.base import DataSize, Model, ModelSummary, Need, Task, Upload
from regraft.tasks.classifier import ClassifierTask

if TYPE_CHECKING:
    from regraft.classification.extraction import Extraction
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.evaluation.metrics import Scorer
    from regraft.records.manifest import Manifest
    from regraft.settings import ClassifierOptions, Settings
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.batch_inputs import InputReader
    from regraft.tasks.exportable import Exportable
    from regraft.training.protocol import Devices, Job, Start


class ImageTask(ClassifierTask):
    title = "image classification"
    defaults: ClassVar = {
        "fine-tune": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "features": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "scratch": {"model": "resnet18", "classifier": "logistic"},
    }
    settings: type[Options] = ImageSettings
    output_files = ("predictions.csv", "model/model.keras", "model/saved_model/saved_model.pb")
    selecting_flags = ("image_column", "base_dir", "label_pattern", "image_key")
    reads_data_folder = True
    preloaded = ("regraft.tasks.images.features.extract", "keras_hub")

    def list_data(self, data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
        from regraft.tasks.images.data import readers

        listing = readers.list_images(data, validation_data, test_data, options)
        for source in listing.sources:
            progress.note(f"Reading {source.location} as {source.about}")
        return listing

    def check_data(self, listing: Listing) -> None:
        from regraft.tasks.images.data import readers

        readers.refuse_unfit(listing)

    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        from regraft.tasks.images.data.examples import account_for

        return account_for(listing, scratch, options)

    def check_config(self, folder: str, name: str) -> None:
        from regraft.backbones.vision import identify

        identify.check_config(folder, name)

    def check_model(self, backbone: str, name: str, options: InputOptions) -> ModelSummary:
        from regraft.tasks.images import recipe

        size = recipe.check_model(backbone, name, options.mode, options)
        return ModelSummary(f"at {size} px", size)

    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: PreprocessOptions,
        for_training: bool,
        rejects_dir: str = "",
        backbone: str = "",
    ) -> Manifest:
        from regraft.tasks.images.data.examples import preprocess

        return preprocess(listing, out, options, for_training, rejects_dir)

    def extract_features(self, extraction: Extraction, image_size: int | None) -> None:
        from regraft.tasks.images.features.extract import extract_features

        extract_features(extraction, image_size)

    def fit_classifier(
        self, features: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool
    ) -> None:
        from regraft.tasks.images.features.classifier import fit_classifier

        fit_classifier(features, backbone, out, options, saved_model)

    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job:
        from regraft.tasks.images.train import ImageJob

        return ImageJob(records, start, options, devices, work)

    def load(self, folder: str, options: PredictOptions) -> Model:
        from regraft.tasks.images.model import ImageModel

        return ImageModel(folder)

    def read_inputs(self, arguments: Sequence[Any]) -> list[Any]:
        from regraft.tasks.images.data.readers.image_files import expand_inputs

        if not all(isinstance(item, str) for item in arguments):
            raise RegraftError("This model labels images, and answers no questions. Name image files.")
        return expand_inputs(list(arguments))

    def read_instance(self, instance: Any, index: int) -> Any:
        for key in ("image_bytes", "content", "b64"):
            instance = instance.get(key, instance) if isinstance(instance, dict) else instance
        try:
            text = "".join(instance.split()).replace("-", "+").replace("_", "/")
            return base64.b64decode(text, validate=True)
        except (AttributeError, TypeError, ValueError):
            raise RegraftError(
                'it is not like {"image_bytes": {"b64": "..."}}, with a file in base64.'
            ) from None

    def read_upload(self, upload: Upload, limit: int) -> list[Any]:
        return [upload.content]

    def decoded_pixels(self, given: Any) -> int:
        from regraft.tasks.images import decoding

        return math.prod(decoding.open_header(given).size)

    def prepare(self, model: Any, given: Any) -> Any:
        return model.view(given)

    def input_reader(self) -> InputReader:

        from regraft.tasks.images import inputs

        return inputs

    def exportable(self, folder: str, options: PredictOptions) -> Exportable:
        from regraft.tasks.images.export import ImageExportable

        return ImageExportable(folder)

    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Scorer:
        from regraft.tasks.images.evaluate import evaluate

        return evaluate(model, records, split, out, cache)

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        from regraft.classification import report
        from regraft.tasks.images import thumbnails
        from regraft.tasks.images.data.records import FORMAT

        return report.section(evaluation, records, findings, FORMAT, thumbnails.preview)

    def size_of(self, listing: Listing) -> DataSize:
        from regraft.tasks.images import resources

        return resources.size_of(listing)

    def needs(self, data: DataSize, settings: Settings, in_bucket: bool) -> dict[str, Need]:
        from regraft.tasks.images import resources

        return resources.needs(data, settings, in_bucket)

    def side_files(self, folder: str) -> list[str]:
        from regraft.tasks.images.data import readers

        return readers.side_files(folder)

    def portable_list(self, listing: Listing, index: int) -> dict[str, str | bytes]:
        from regraft.tasks.images.data.readers import lists

        return lists.portable_copy(listing, index)


TASK: Task = ImageTask()
