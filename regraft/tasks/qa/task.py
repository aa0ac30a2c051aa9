"""The question answering task."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from regraft import progress, storage
from regraft.errors import BadInputError, RegraftError
from regraft.settings.base import Options
from regraft.settings.qa import DEFAULT_QA_MODEL, QuestionTaskSettings
from regraft.tasks.base import Model, ModelOutput, ModelSummary, Task, Upload
from regraft.tasks.qa.data import examples, forms, sources, squad

if TYPE_CHECKING:
    from regraft.checkpoints.strip import Inspection
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.evaluation.metrics import Scorer
    from regraft.records.manifest import Manifest
    from regraft.settings import (
        CheckpointOptions,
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


class QuestionTask(Task):
    title = "question answering"
    defaults: ClassVar = {"fine-tune": {"model": DEFAULT_QA_MODEL}}
    settings: type[Options] = QuestionTaskSettings
    output_files = (
        *("predictions.json", "nbest_predictions.json", "null_odds.json"),
        *("model/model.safetensors", "model/saved_model/saved_model.pb"),
    )
    own_head = "qa_outputs,cls/squad"
    preprocess_needs_backbone = True
    preloaded = ("regraft.tasks.qa.train",)
    objectives = "regraft.tasks.qa.objective"

    def recognises(self, path: str) -> bool:
        return sources.are_questions(path)

    def list_data(self, data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
        return sources.list_questions(data, validation_data, test_data, options)

    def check_data(self, listing: Listing) -> None:
        for index in range(len(listing.sources)):
            list(sources.read_source(listing, index))

    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        return examples.account_for(listing, options).account

    def preview(self, listing: Listing, scratch: str, options: InputOptions, backbone: str) -> Account:
        from regraft.backbones.text.weights import EncoderCheckpoint
        from regraft.tasks.qa import windows
        from regraft.tasks.qa.data import coverage
        from regraft.tasks.qa.head import SPAN_HEAD
        from regraft.tokens.encoders import default_tokenizer

        checked = examples.account_for(listing, options)
        account = checked.account
        try:
            checkpoint = EncoderCheckpoint(
                backbone or default_tokenizer(DEFAULT_QA_MODEL, options), head=SPAN_HEAD
            )
        except (RegraftError, OSError):
            unchecked = "Not checked: unknown tokens, cut questions and answers that fit in no window."
            remedy = "That needs a model's vocabulary, so name a usable one with --model."
            return replace(account, warnings=[*account.warnings, f"{unchecked} {remedy}"])
        sizes = windows.choose_sizes(options, checkpoint.config)
        offsets = sorted(row.offset for rows in account.splits.values() for row in rows)
        totals = coverage.measure([checked.questions[n] for n in offsets], checkpoint.tokenizer, sizes)
        return replace(account, warnings=[*account.warnings, *coverage.warnings(totals, sizes)])

    def check_model(self, backbone: str, name: str, options: InputOptions) -> ModelSummary:
        from regraft.backbones.text.weights import EncoderCheckpoint
        from regraft.tasks.qa import windows
        from regraft.tasks.qa.head import HEAD_KERNEL, SPAN_HEAD

        if not backbone:
            raise RegraftError("Question answering needs a pretrained model. Leave out --mode.")
        checkpoint = EncoderCheckpoint(backbone, name, head=SPAN_HEAD)
        layers = checkpoint.config.num_hidden_layers
        sizes = windows.choose_sizes(options, checkpoint.config)
        if (options.trainable_blocks or 0) > layers:
            raise RegraftError(f"This model has {layers} blocks. Give --trainable-blocks at most that.")
        head = ", with its head for answering" if HEAD_KERNEL in checkpoint.weights() else ""
        casing = "uncased" if checkpoint.tokenizer.lower_case else "cased"
        return ModelSummary(f"({layers} layers, {casing}{head}) at {sizes.max_seq_length} tokens")

    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: PreprocessOptions,
        for_training: bool,
        rejects_dir: str = "",
        backbone: str = "",
    ) -> Manifest:
        from regraft.tasks.qa.data.preprocess import preprocess

        if not backbone:
            raise RegraftError("Questions are tokenised by a model's vocabulary. Give preprocess a backbone.")
        return preprocess(listing, out, options, backbone, for_training, rejects_dir)

    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job:
        from regraft.tasks.qa.train import QuestionJob

        return QuestionJob(records, start, options, devices)

    def check_config(self, folder: str, name: str) -> None:
        from regraft.backbones.text.config import read_config
        from regraft.tasks.qa.head import SPAN_HEAD

        read_config(folder, name, SPAN_HEAD)

    def may_import(self, folder: str, name: str) -> bool:
        from regraft.checkpoints import locate

        try:
            self.check_config(folder, name)
        except RegraftError:
            if "QuestionAnswering" in str(locate.read_json(folder, locate.CONFIG).get("architectures")):
                raise
            return False
        return True

    def import_model(self, inspection: Inspection, name: str, options: CheckpointOptions) -> str:
        from regraft.backbones.text.config import classifies_text
        from regraft.backbones.text.families import FAMILIES
        from regraft.checkpoints import locate
        from regraft.tasks.qa.importing import import_checkpoint

        is_encoder = any(family in inspection.plan.architecture for family in FAMILIES)
        is_classifier = classifies_text(locate.folder_of(inspection.checkpoint))
        return import_checkpoint(inspection, name, options) if is_encoder and not is_classifier else ""

    def load(self, folder: str, options: PredictOptions) -> Model:
        from regraft.tasks.qa.model import QuestionModel

        return QuestionModel(folder, options)

    def read_inputs(self, arguments: Sequence[Any]) -> list[Any]:
        from regraft.settings import SourceOptions

        return self.read_inputs_with(arguments, SourceOptions())

    def read_inputs_with(self, arguments: Sequence[Any], options: SourceOptions) -> list[Any]:
        questions: list[Any] = []
        for item in arguments:
            if not isinstance(item, str):
                questions.append(item)
                continue
            found = sources.read_path(item, options)
            questions += found.questions
            for warning in found.warnings:
                progress.note(f"Warning: {warning}")
        return questions

    def read_instance(self, instance: Any, index: int) -> Any:
        row = instance if isinstance(instance, dict) else {}
        question = squad.parse_question(row, row.get("context"), str(index))
        if question.problem:
            raise RegraftError(
                f'it {question.problem}. Send it like {{"question": "...", "context": "..."}}.'
            )
        return question

    def read_upload(self, upload: Upload, limit: int) -> list[Any]:
        from regraft.settings import SourceOptions
        from regraft.storage.text import decode

        # A request's size would say nothing of how much there is to unpack.
        if upload.content.startswith((b"\x1f\x8b", b"PK\x03\x04", b"PAR1")):
            raise RegraftError("it is compressed. Send questions as plain JSON, JSON lines or CSV.")
        decoded = decode(upload.content, "it", upload.charset)
        if decoded.is_guess:
            raise RegraftError("it is not in Unicode. Send it in UTF-8, or name its charset in Content-Type.")
        with tempfile.TemporaryDirectory() as scratch:
            storage.write_bytes(path := f"{scratch}/upload", decoded.text.encode())
            options = SourceOptions(encoding="utf-8")
            if next(itertools.islice(forms.read(path, "it", options).records, limit, None), None):
                raise RegraftError(f"it holds over {limit} questions. Send fewer.")
            return squad.read_set({path: ""}, "it", options, unique_ids=False).questions

    def warm_up(self, model: Model) -> None:
        model.predict({"question": "Where?", "context": "Here."})

    def name_input(self, given: Any) -> str:
        return f"Question {given.id}" if isinstance(given, squad.Question) else "The question"

    def prepare(self, model: Model, given: Any) -> Any:
        is_row = not isinstance(given, squad.Question)
        question = squad.parse_question(given, given.get("context"), "1") if is_row else given
        if question.problem:
            raise BadInputError(f"it {question.problem}")
        return question

    def infer(self, model: Any, prepared: Iterable[Any], expected: int) -> Iterator[ModelOutput]:
        return model.infer(prepared, expected)

    def input_reader(self) -> InputReader:

        from regraft.tasks.qa import inputs

        return inputs

    def exportable(self, folder: str, options: PredictOptions) -> Exportable:
        from regraft.tasks.qa.export import QuestionExportable

        return QuestionExportable(folder, options)

    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Scorer:
        from regraft.tasks.qa.evaluate import evaluate

        return evaluate(model, records, split, out, options)

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        from regraft.tasks.qa import report

        return report.section(evaluation, records)


TASK: Task = QuestionTask()
