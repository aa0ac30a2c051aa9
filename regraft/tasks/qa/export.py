"""A question answering model, for regraft export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from regraft import progress
from regraft.backbones.text.encoder import segments_of
from regraft.backbones.text.tokenizer import SAVED
from regraft.evaluation.metrics import Evaluation
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.tasks.exportable import Arrays, Exportable, InputSpec
from regraft.tasks.qa import evaluate
from regraft.tasks.qa.data.records import read_questions
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.decoding import decode
from regraft.tasks.qa.model import QuestionModel
from regraft.tasks.qa.runtime import OUTPUTS
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import make_examples
from regraft.tokens.windows import MIN_OVERLAP, Window, pad_batch

_BATCH = 4
_PASSAGE = (
    "The old mill stands beside the river, two miles north of the village. It was built in 1820 by a farmer "
    "called Thomas Reed, and ground wheat until a flood broke its wheel in 1911. Today it is a museum. "
)
_QUESTIONS = ("When was the mill built?", "Who built it?", "What broke the wheel?", "What is the mill today?")


class QuestionExportable(Exportable):
    inputs: Mapping[str, InputSpec] = dict.fromkeys(
        ("input_ids", "attention_mask"), InputSpec(("batch", "tokens"), "int64")
    )
    outputs: Sequence[str] = OUTPUTS

    def __init__(self, folder: str, options: QuestionSettings) -> None:
        self._model = QuestionModel(folder, options, "float32")

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        ids, mask = (tf.cast(tensor, tf.int32) for tensor in inputs)
        # The passage begins after the first separators, so the caller need not say where.
        template = self._model.tokenizer.template
        segments = segments_of(ids, mask, template)
        logits, features = self._model.network.with_features(
            {"input_ids": ids, "input_mask": mask, "segment_ids": segments}
        )
        return [logits[0], logits[1], features]

    def describe(self) -> dict[str, Any]:
        config = self._model.answering
        return {
            "steps": f"Encode the question and the passage as a pair with {SAVED}, which truncates and pads. "
            "For the model's own windows, keep max_query_length tokens of the question, and step through the "
            "passage by doc_stride, or by less so that windows share min_overlap tokens (at most half of "
            "their room). The answer is the span of the passage, of at most max_answer_length tokens, with "
            "the highest start logit plus end logit. If null_score_diff_threshold is set, and in every "
            "window the first token's two logits beat that sum by more, there is no answer.",
            "tokenizer": SAVED,
            "min_overlap": MIN_OVERLAP,
            **config.sizes.model_dump(),
            **config.model_dump(include={"n_best_size", "max_answer_length", "null_score_diff_threshold"}),
        }

    def write_side_files(self, folder: str) -> None:
        self._model.tokenizer.write(folder)
        length = self._model.answering.sizes.max_seq_length
        whole = self._model.tokenizer.standalone()
        # The overlap must be less than the passage's room, which is at least half of a window.
        whole.enable_truncation(length, stride=min(MIN_OVERLAP, (length - 4) // 4))
        whole.save(f"{folder}/{SAVED}", pretty=False)

    def probes(self) -> Iterator[Arrays]:
        for count, repeats in ((1, 3), (3, 1), (4, 2), (4, 12)):
            questions = [Question("", text, _PASSAGE * repeats) for text in _QUESTIONS[:count]]
            examples = make_examples(questions, self._model.tokenizer, self._model.answering.sizes)
            yield self._arrays([example.windows[0] for example in examples])

    def _arrays(self, windows: Sequence[Window]) -> Arrays:
        batch = pad_batch(
            windows, self._model.tokenizer.template, 1, self._model.answering.sizes.max_seq_length
        )
        return {"input_ids": batch["input_ids"], "attention_mask": batch["input_mask"]}

    def probabilities(self, outputs: Arrays) -> np.ndarray:
        return special.softmax(np.concatenate([outputs[name] for name in self.outputs]), axis=1)

    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        questions = list(read_questions(records, Manifest.read(records), split))
        predictions = []
        config = self._model.answering
        for group in batched(questions, _BATCH):
            examples = make_examples(group, self._model.tokenizer, config.sizes)
            logits = []
            for windows in batched((window for example in examples for window in example.windows), _BATCH):
                outputs = run(self._arrays(windows))
                pairs = np.stack([outputs[name] for name in self.outputs], axis=1)
                logits += [pair[:, : len(window.ids)] for pair, window in zip(pairs, windows, strict=True)]
            remaining = iter(logits)
            predictions += [
                decode(example, [next(remaining) for _ in example.windows], config) for example in examples
            ]
            progress.advance(len(group))
        return evaluate.score_answers(questions, predictions, config.null_score_diff_threshold)
