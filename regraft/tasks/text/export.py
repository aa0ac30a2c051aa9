"""A text classifier, for regraft export."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from regraft.backbones.text.tokenizer import SAVED
from regraft.classification.export import ClassifierExport
from regraft.tasks.exportable import Arrays, Exportable, InputSpec
from regraft.tasks.text import shipped_tokenizer
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.model import TextModel
from regraft.tasks.text.network import SIGNATURE
from regraft.tasks.text.settings import TextSettings
from regraft.tokens import truncation

_TEXTS = (
    "My parcel was due on Monday, and it has still not come. Can you tell me where it is? ",
    "Thanks a lot! ",
    "The council voted to close the old bridge until the spring. ",
    "I would not buy this again, as the battery lasted a week. ",
)


class TextExportable(ClassifierExport, Exportable):
    record_format = FORMAT
    inputs: Mapping[str, InputSpec] = dict.fromkeys(SIGNATURE, InputSpec(("batch", "tokens"), "int64"))

    def __init__(self, folder: str, options: TextSettings) -> None:
        super().__init__(folder)
        self._model = TextModel(folder, options, "float32")
        self._length = self._model.network.architecture.max_seq_length
        self._prompt = self._model.network.architecture.prompt
        shipped_tokenizer.refuse_differences(self._model.tokenizer, self._prompt, "this model")

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        network = self._model.network
        features = network.features({k: tf.cast(x, tf.int32) for k, x in zip(SIGNATURE, inputs, strict=True)})
        if not for_int8:
            return [self.objective.activation(network.classify(features))]
        kernel, bias = (network.variables[f"head.{part}"].value for part in ("weight", "bias"))
        return [self.exact_probabilities(network.head_input(features), kernel, bias)]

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
            yield self.arrays([text * repeats for text in _TEXTS[:count]])

    def arrays(self, texts: Sequence[str]) -> Arrays:
        tokenizer = self._model.tokenizer
        encoded = truncation.encode(texts, tokenizer, self._length, self._prompt)
        return truncation.padded(encoded, tokenizer, self._length)
