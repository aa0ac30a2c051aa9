"""A text classifier, for regraft export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.backbones.text.tokenizer import SAVED
from regraft.evaluation.metrics import Evaluation
from regraft.objectives import objective_for
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.settings import PredictOptions
from regraft.tasks.exportable import Arrays, InputSpec
from regraft.tasks.text import shipped_tokenizer
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.model import TextModel
from regraft.tasks.text.network import SIGNATURE
from regraft.tokens import truncation

_BATCH = 4
_TEXTS = (
    "My parcel was due on Monday, and it has still not come. Can you tell me where it is? ",
    "Thanks a lot! ",
    "The council voted to close the old bridge until the spring. ",
    "I would not buy this again, as the battery lasted a week. ",
)


class TextExportable:
    inputs: Mapping[str, InputSpec] = dict.fromkeys(SIGNATURE, InputSpec(("batch", "tokens"), "int64"))
    outputs: Sequence[str] = ("probabilities",)

    def __init__(self, folder: str, options: PredictOptions) -> None:
        self._model = TextModel(folder, options, "float32")
        self._length = self._model.network.architecture.max_seq_length
        self._prompt = self._model.network.architecture.prompt
        shipped_tokenizer.refuse_differences(self._model.tokenizer, self._prompt, "this model")

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        network, activation = self._model.network, self._model.objective.activation
        features = network.features({k: tf.cast(x, tf.int32) for k, x in zip(SIGNATURE, inputs, strict=True)})
        if not for_int8:
            return [activation(network.classify(features))]
        # A fitted head's weights are large and cancel out, which rounding them would undo.
        kernel, bias = (network.variables[f"head.{part}"].value for part in ("weight", "bias"))
        terms = tf.expand_dims(network.head_input(features), 1) * tf.transpose(kernel)
        return [activation(tf.reduce_sum(terms, axis=-1) + bias)]

    def describe(self) -> dict[str, Any]:
        return {
            "steps": f"Encode the texts as they are with {SAVED}. It tidies them, adds any prompt and the "
            "special tokens, truncates to max_seq_length tokens, and pads.",
            "tokenizer": SAVED,
            "max_seq_length": self._length,
        }

    def write_side_files(self, folder: str) -> None:
        shipped_tokenizer.write(self._model.tokenizer, self._length, self._prompt, folder)

    def probes(self) -> Iterator[Arrays]:
        for count, repeats in ((1, 1), (3, 1), (4, 2), (4, 12)):
            yield self._arrays([text * repeats for text in _TEXTS[:count]])

    def _arrays(self, texts: Sequence[str]) -> Arrays:
        tokenizer = self._model.tokenizer
        encoded = truncation.encode(texts, tokenizer, self._length, self._prompt)
        return truncation.padded(encoded, tokenizer, self._length)

    def probabilities(self, outputs: Arrays) -> np.ndarray:
        return self._model.objective.distributions(outputs["probabilities"])

    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        manifest = Manifest.read(records)
        results = objective_for(manifest).results(manifest, self._model.card)
        for batch in batched(FORMAT.read_split(records, manifest, split), _BATCH):
            outputs = run(self._arrays([record.data for record in batch]))["probabilities"]
            for record, row in zip(batch, outputs, strict=True):
                results.add(record.name, record.labels, row)
            progress.advance(len(batch))
        return results.score_all()
