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
from regraft.tasks.text.value import JOINER, Text, TextPair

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
        self._network = self._model.network
        shipped_tokenizer.refuse_differences(
            self._network.tokenizer, self._network.architecture.prompt, "this model"
        )

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        network = self._network

        def exactly(features: tf.Tensor) -> tf.Tensor:
            kernel, bias = (network.variables[f"head.{part}"].value for part in ("weight", "bias"))
            return self.exact_logits(network.head_input(features), kernel, bias)

        arrays = {name: tf.cast(rows, tf.int32) for name, rows in zip(SIGNATURE, inputs, strict=True)}
        return network.outputs(arrays, self.objective, self.scope, exactly if for_int8 else None)

    def describe(self) -> dict[str, Any]:
        architecture = self._network.architecture
        columns = self._model.columns
        if architecture.text_pair:
            first = "Each input is a pair of texts, in the order of columns."
        elif len(columns) > 1:
            first = "Strip the texts of the columns, and put the joiner between those that are not empty."
        else:
            first = "Each input is a text, or a pair if it was trained on those." * architecture.takes_pairs
        return {
            "steps": (
                f"{first} Encode the inputs as they are with {SAVED}. It tidies them, adds any prompt and "
                "the special tokens, truncates to max_tokens tokens, and pads. The network cuts what is "
                "longer than max_seq_length into windows. Every row of a batch costs as much as the longest."
            ).lstrip(),
            "tokenizer": SAVED,
            "max_seq_length": architecture.max_seq_length,
            "max_tokens": architecture.reach,
            "text_pair": architecture.text_pair,
            "takes_pairs": architecture.takes_pairs,
            "columns": list(filter(None, columns)),
            "joiner": JOINER,
        }

    def write_side_files(self, folder: str) -> None:
        self._model.checkpoint.write_tokenizer(self._network.architecture, folder)

    def probes(self) -> Iterator[Arrays]:
        architecture = self._network.architecture
        # The last are over a window long.
        for count, repeats in ((1, 1), (3, 1), (4, 2), (2, architecture.max_seq_length // 15)):
            texts = [text * max(repeats, 1) for text in _TEXTS[:count]]
            is_pair = architecture.text_pair or (architecture.takes_pairs and count == 3)
            yield self.arrays([TextPair(_TEXTS[-1], text) if is_pair else text for text in texts])

    def arrays(self, texts: Sequence[Text]) -> Arrays:
        return self._network.padded(self._network.tokens_of(texts))
