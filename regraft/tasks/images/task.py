"""The image classification task."""

from __future__ import annotations

import base64
import heapq
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from regraft import progress
from regraft.data import accounting
from regraft.errors import RegraftError
from regraft.settings import InputOptions, PredictOptions, PreprocessOptions, SourceOptions, TrainingOptions
from regraft.settings.base import Options
from regraft.settings.images import DEFAULT_MODEL, ImageSettings
from regraft.tasks.base import DataSize, Inferred, Model, ModelSummary, Need, Task

if TYPE_CHECKING:
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.evaluation.metrics import Scorer
    from regraft.records.manifest import Manifest
    from regraft.settings import Settings
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.batch_inputs import InputReader
    from regraft.tasks.exportable import Exportable
    from regraft.training.protocol import Devices, Job, Start

_MAX_VERTEX_MATRIX_CLASSES = 100


class ImageTask(Task):
    title = "image classification"
    defaults: ClassVar = {
        "fine-tune": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "features": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "scratch": {"model": "resnet18", "classifier": "logistic"},
    }
    settings: type[Options] = ImageSettings
    output_files = ("predictions.csv", "model/model.keras", "model/saved_model/saved_model.pb")
    reads_data_folder = True
    preloaded = ("regraft.tasks.images.features.extract", "keras_hub")

    def list_data(self, data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
        from regraft.tasks.images import sources

        listing = sources.list_images(data, validation_data, test_data, options)
        for source in listing.sources:
            progress.note(f"Reading {source.location} as {source.about}")
        return listing

    def check_data(self, listing: Listing) -> None:
        from regraft.tasks.images import sources

        sources.refuse_unfit(listing)

    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        from regraft.tasks.images.preprocess import account_for

        return account_for(listing, scratch, options)

    def check_account(self, account: Account, options: PreprocessOptions) -> None:
        accounting.refuse_unclassifiable(account, options)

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
        from regraft.tasks.images.preprocess import preprocess

        return preprocess(listing, out, options, for_training, rejects_dir)

    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job:
        from regraft.tasks.images.train import ImageJob

        return ImageJob(records, start, options, devices, work)

    def load(self, folder: str, options: PredictOptions) -> Model:
        from regraft.tasks.images.predict import ImageModel

        return ImageModel(folder)

    def read_inputs(self, arguments: Sequence[Any]) -> list[Any]:
        from regraft.tasks.images.sources.image_files import expand_inputs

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

    def read_upload(self, content: bytes, name: str, limit: int) -> list[Any]:
        return [content]

    def decoded_pixels(self, given: Any) -> int:
        from regraft.tasks.images import decoding

        return math.prod(decoding.open_header(given).size)

    def warm_up(self, model: Any) -> None:
        model.warm_up()

    def prepare(self, model: Any, given: Any) -> Any:
        return model.view(given)

    def infer(self, model: Any, prepared: Iterable[Any], expected: int) -> Iterator[Inferred]:
        return model.infer(prepared, expected)

    def rank(self, prediction: Any, top_k: int) -> list[tuple[str, float]]:
        return heapq.nlargest(top_k, prediction.probabilities.items(), operator.itemgetter(1))

    def input_reader(self) -> InputReader:
        from regraft.tasks.images import batch_inputs

        return batch_inputs

    def exportable(self, folder: str, options: PredictOptions) -> Exportable:
        from regraft.tasks.images.exportable import ImageExportable

        return ImageExportable(folder)

    def describe_prediction(self, given: Any, prediction: Any) -> dict[str, Any]:
        return {"input": given, "label": prediction.label, "probability": prediction.probability}

    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Scorer:
        from regraft.tasks.images.evaluate import evaluate

        return evaluate(model, records, split, out, cache)

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        from regraft.tasks.images import report

        return report.section(evaluation, records, findings)

    def size_of(self, listing: Listing) -> DataSize:
        from regraft.tasks.images import needs

        return needs.size_of(listing)

    def needs(self, data: DataSize, settings: Settings, in_bucket: bool) -> dict[str, Need]:
        from regraft.tasks.images import needs

        return needs.needs(data, settings, in_bucket)

    def side_files(self, folder: str) -> list[str]:
        from regraft.tasks.images import sources

        return sources.side_files(folder)

    def portable_list(self, listing: Listing, index: int) -> dict[str, str | bytes]:
        from regraft.tasks.images.sources import lists

        return lists.portable_copy(listing, index)

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        # The schema lacks accuracy. With one label per image, that equals recall and precision at 1.
        at_one = dict.fromkeys(("recallAt1", "precisionAt1", "f1ScoreAt1"), metrics["accuracy"])
        figures: dict[str, Any] = {"confidenceMetrics": [{"confidenceThreshold": 0, **at_one}]}
        if len(labels := metrics["labels"]) <= _MAX_VERTEX_MATRIX_CLASSES:
            names = [{"id": str(index), "displayName": label} for index, label in enumerate(labels)]
            figures["confusionMatrix"] = {"annotationSpecs": names, "rows": metrics["confusion_matrix"]}
        return "classification", figures


TASK: Task = ImageTask()
