"""The text classification task."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from regraft import progress
from regraft.errors import BadInputError, RegraftError
from regraft.settings.base import Options
from regraft.settings.text import DEFAULT_TEXT_MODEL, GPU_TEXT_MODEL, TextSettings
from regraft.tasks.base import Model, ModelSummary, Task, Upload
from regraft.tasks.batch_inputs import Input
from regraft.tasks.classifier import ClassifierTask

if TYPE_CHECKING:
    from regraft.checkpoints.strip import Inspection
    from regraft.classification.extraction import Extraction
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.evaluation.metrics import Scorer
    from regraft.records.manifest import Manifest
    from regraft.settings import (
        CheckpointOptions,
        ClassifierOptions,
        InputOptions,
        PredictOptions,
        PreprocessOptions,
        SourceOptions,
        TrainingOptions,
    )
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.batch_inputs import InputReader
    from regraft.tasks.exportable import Exportable
    from regraft.training.protocol import Devices, Job, Start


class TextTask(ClassifierTask):
    title = "text classification"
    defaults: ClassVar = {
        # A linear head, so that the fine-tuned model is a whole classifier in Transformers.
        "fine-tune": {"model": DEFAULT_TEXT_MODEL, "classifier": "logistic"},
        "features": {"model": DEFAULT_TEXT_MODEL, "classifier": "auto"},
    }
    gpu_defaults: ClassVar = {"fine-tune": {"model": GPU_TEXT_MODEL}}
    settings: type[Options] = TextSettings
    selecting_flags = ("text_column",)
    output_files = (
        *("predictions.csv", "model/model.safetensors", "model/head.safetensors"),
        "model/saved_model/saved_model.pb",
    )
    preprocess_needs_backbone = True
    reads_data_folder = True
    preloaded = ("regraft.tasks.text.train",)

    def recognises(self, path: str) -> bool:
        from regraft.tasks.text.data.recognition import are_texts

        return are_texts(path)

    def list_data(self, data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
        from regraft.tasks.text.data.listing import list_texts

        listing = list_texts(data, validation_data, test_data, options)
        for source in listing.sources:
            progress.note(f"Reading {source.location} as {source.about}")
        return listing

    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        from regraft.tasks.text.data import examples

        with tempfile.TemporaryFile() as pack:
            return examples.account_for(listing, options, pack)

    def preview(self, listing: Listing, scratch: str, options: InputOptions, backbone: str) -> Account:
        from regraft.tasks.text.data.preprocess import account_with_coverage
        from regraft.tokens.encoders import default_tokenizer

        try:
            backbone = backbone or default_tokenizer(DEFAULT_TEXT_MODEL, options)
        except (RegraftError, OSError):
            account = self.account_for(listing, scratch, options)
            unchecked = "Not checked: unknown tokens and texts that are cut short."
            remedy = "That needs a model's vocabulary, so name a usable one with --model."
            return replace(account, warnings=[*account.warnings, f"{unchecked} {remedy}"])
        with tempfile.TemporaryFile() as pack:
            return account_with_coverage(listing, options, backbone, pack)[0]

    def check_config(self, folder: str, name: str) -> None:
        from regraft.backbones.text.config import read_config

        read_config(folder, name)

    def check_model(self, backbone: str, name: str, options: InputOptions) -> ModelSummary:
        from regraft.tasks.text.checkpoint import TextCheckpoint

        if not backbone:
            raise RegraftError("Text classification needs a pretrained model. Leave out --mode scratch.")
        checkpoint = TextCheckpoint(backbone, name)
        if (options.trainable_blocks or 0) > (layers := checkpoint.config.num_hidden_layers):
            raise RegraftError(f"This model has {layers} blocks. Give --trainable-blocks at most that.")
        network = checkpoint.architecture(options.max_seq_length)
        checkpoint.encoder_weights()
        prompt = f', the prompt "{network.prompt}"' if network.prompt else ""
        parts = f"{layers} layers, {network.pooling} pooling{prompt}"
        return ModelSummary(f"({parts}) at up to {network.max_seq_length} tokens")

    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: PreprocessOptions,
        for_training: bool,
        rejects_dir: str = "",
        backbone: str = "",
    ) -> Manifest:
        from regraft.tasks.text.data.preprocess import preprocess

        if not backbone:
            raise RegraftError("Texts are checked against a model's vocabulary. Give preprocess a backbone.")
        return preprocess(listing, out, options, backbone, for_training, rejects_dir)

    def extract_features(self, extraction: Extraction, image_size: int | None) -> None:
        from regraft.tasks.text.features import extract_features

        extract_features(extraction)

    def fit_classifier(
        self, features: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool
    ) -> None:
        from regraft.tasks.text.features import fit_classifier

        fit_classifier(features, backbone, out, options, saved_model)

    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job:
        from regraft.tasks.text.train import TextJob

        return TextJob(records, start, options, devices)

    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Scorer:
        from regraft.tasks.text.data.records import FORMAT
        from regraft.tasks.text.model import TextModel

        return TextModel(model, options).evaluate(FORMAT, records, split, out, cache).scorer()

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        from regraft.classification import report
        from regraft.tasks.text.data.records import FORMAT
        from regraft.tokens.encoders import excerpt

        return report.section(evaluation, records, findings, FORMAT, lambda text, *_: {"text": excerpt(text)})

    def may_import(self, folder: str, name: str) -> bool:
        from regraft.backbones.text.config import classifies_text

        if is_classifier := classifies_text(folder):
            self.check_config(folder, name)
        return is_classifier

    def import_model(self, inspection: Inspection, name: str, options: CheckpointOptions) -> str:
        from regraft.checkpoints import locate
        from regraft.tasks.text.importing import import_checkpoint

        source = inspection.checkpoint
        is_classifier = source.files and self.may_import(locate.folder_of(source), name)
        return import_checkpoint(inspection, name, options) if is_classifier else ""

    def load(self, folder: str, options: PredictOptions) -> Model:
        from regraft.tasks.text.model import TextModel

        return TextModel(folder, options)

    def read_inputs(self, arguments: Sequence[Any]) -> list[Any]:
        from regraft.settings import SourceOptions

        return self.read_inputs_with(arguments, SourceOptions())

    def read_inputs_with(self, arguments: Sequence[Any], options: SourceOptions) -> list[Any]:
        from regraft.tasks.text.inputs import texts_in

        if not all(isinstance(item, str) for item in arguments):
            raise RegraftError("This model labels texts, and answers no questions. Give a text, or a file.")
        return [text for argument in arguments for text in texts_in(argument, options)]

    def name_input(self, given: Any) -> str:
        return given.name if isinstance(given, Input) else "The text"

    def prepare(self, model: Any, given: Any) -> Any:
        if isinstance(given, Input):
            raise BadInputError(given.problem)
        return model.prepare(given)

    def read_instance(self, instance: Any, index: int) -> Any:
        text = instance.get("text", instance.get("content")) if isinstance(instance, dict) else instance
        if not isinstance(text, str):
            raise RegraftError('it is neither a string nor like {"text": "..."}.')
        return text

    def read_upload(self, upload: Upload, limit: int) -> list[Any]:
        from regraft.tasks.text.uploads import text_in

        return [text_in(upload)]

    def input_reader(self) -> InputReader:

        from regraft.tasks.text import inputs

        return inputs

    def exportable(self, folder: str, options: PredictOptions) -> Exportable:
        from regraft.tasks.text.export import TextExportable

        return TextExportable(folder, options)

    def side_files(self, folder: str) -> list[str]:
        from regraft.data import label_names

        return label_names.files_beside(folder)


TASK: Task = TextTask()
