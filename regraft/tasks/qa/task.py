"""Question answering as a `Task`.

Each function imports its own part, so that a step pays for TensorFlow or Beam only if it uses them.
"""

import os
from collections.abc import Sequence
from typing import Any

from regraft import storage
from regraft.checkpoints.strip import Inspection
from regraft.data.accounting import Account
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.splits import TEST, VALIDATION
from regraft.errors import Problems, RegraftError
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
from regraft.tasks.qa import examples, squad
from regraft.training.protocol import Devices, Job, Start

OWN_HEAD = "qa_outputs,cls/squad"
PREPROCESS_NEEDS_BACKBONE = True


def recognises(path: str) -> bool:
    return squad.is_squad(path)


def list_data(data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
    sources: list[Source] = []
    files = []
    problems = Problems()
    for typed, split in ((data, ""), (validation_data, VALIDATION), (test_data, TEST)):
        if typed or not split:
            with problems.collect():
                if not (entry := storage.stat(path := storage.resolve(typed))):
                    raise RegraftError(
                        f"The questions {typed} were not found, or are not one file. Check the path."
                    )
                files.append(
                    ListedFile(storage.file_name(path), "", split, entry.size, entry.version, len(sources))
                )
                layout = {"encoding": options.encoding}
                sources.append(
                    Source(location=path, folder=os.path.dirname(path), about="SQuAD", layout=layout)
                )
    problems.raise_any()
    return Listing(task="qa", sources=sources, files=files, ignored=0)


def check_data(listing: Listing) -> None:
    examples.read_all(listing)


def account_for(listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
    return examples.account_for(listing, options).account


def check_account(account: Account, options: PreprocessOptions) -> None:
    examples.refuse_untrainable(account, options)


def check_model(
    backbone: str, name: str, mode: Mode, options: TrainingOptions, windowing: WindowOptions
) -> Fit:
    from regraft.backbones.text.weights import HEAD, EncoderCheckpoint
    from regraft.tasks.qa import windows

    if not backbone:
        raise RegraftError("Question answering needs a pretrained model. Leave out --mode.")
    checkpoint = EncoderCheckpoint(backbone, name)
    sizes, found = windows.sizes(windowing, checkpoint.architecture), checkpoint.architecture
    if (options.trainable_blocks or 0) > found.num_hidden_layers:
        raise RegraftError(
            f"This model has {found.num_hidden_layers} blocks. Give --trainable-blocks at most that."
        )
    head = ", with its head for answering" * (f"{HEAD}.weight" in checkpoint.weights())
    casing = "uncased" if checkpoint.vocabulary.lower_case else "cased"
    return Fit(f"({found.num_hidden_layers} layers, {casing}{head}) at {sizes.max_seq_length} tokens")


def preprocess(
    listing: Listing,
    out: str,
    options: PreprocessOptions,
    for_training: bool,
    lists: str = "",
    backbone: str = "",
) -> Manifest:
    from regraft.tasks.qa.preprocess import preprocess

    if not backbone:
        raise RegraftError("Questions are tokenised by a model's vocabulary. Give preprocess a backbone.")
    return preprocess(listing, out, options, backbone, for_training, lists)


def training(records: str, start: Start, options: TrainingOptions, devices: Devices, work: str) -> Job:
    from regraft.tasks.qa.train import QuestionJob

    return QuestionJob(records, start, options, devices)


def import_model(inspection: Inspection, typed: str, options: CheckpointOptions) -> str:
    from regraft.tasks.qa.import_checkpoint import import_checkpoint

    return import_checkpoint(inspection, typed, options) if "bert" in inspection.plan.architecture else ""


def load(folder: str, options: PredictOptions) -> Model:
    from regraft.tasks.qa.predict import QuestionModel

    return QuestionModel(folder, options)


def read_inputs(typed: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for item in typed:
        found += squad.read(storage.resolve(item), item) if isinstance(item, str) else [item]
    return found


def read_instance(instance: Any, index: int) -> Any:
    row = instance if isinstance(instance, dict) else {}
    question = squad.question_from(row, row.get("context"), str(index))
    if question.problem:
        raise RegraftError(f'it {question.problem}. Send it like {{"question": "...", "context": "..."}}.')
    return question


def describe_prediction(given: Any, prediction: Any) -> dict[str, Any]:
    return {"id": prediction.id, "answer": prediction.answer, "score": prediction.score}


def evaluate(
    model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
) -> Evaluation:
    from regraft.tasks.qa.evaluate import evaluate

    return evaluate(model, records, split, out, options)


def report_section(evaluation: str, records: str, findings: str) -> str:
    from regraft.tasks.qa import report

    return report.section(evaluation, records)
