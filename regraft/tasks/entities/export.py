"""An entity tagger, for regraft export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from regraft.backbones.text.tokenizer import SAVED
from regraft.evaluation.metrics import Evaluation
from regraft.parallel import batched
from regraft.tasks.entities import scoring
from regraft.tasks.entities.data.records import read_documents
from regraft.tasks.entities.model import EntityModel
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.entities.tagger import INPUTS
from regraft.tasks.exportable import Arrays, Exportable, InputSpec
from regraft.tokens.windows import Window

_BATCH = 4
_TEXT = "Thomas Reed built the old mill near Leeds in 1820, and sold it to the Northern Grain Company. "


class EntityExportable(Exportable):
    inputs: Mapping[str, InputSpec] = dict.fromkeys(INPUTS, InputSpec(("batch", "tokens"), "int64"))
    outputs: Sequence[str] = ("logits",)

    def __init__(self, folder: str, options: EntitySettings) -> None:
        self._model = EntityModel(folder, options, "float32")
        self._tagger = self._model.tagger

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        named = {name: tf.cast(tensor, tf.int32) for name, tensor in zip(INPUTS, inputs, strict=True)}
        return self._model.network(named)

    def describe(self) -> dict[str, Any]:
        return {
            "steps": f"Encode the text with {SAVED}, whose overflow gives the further windows. Take each "
            "token's logits from the window in which it has the most text on both sides. A word is a run of "
            "letters and digits, or any other token, and has the logits of its first token. With viterbi, "
            "take the likeliest sequence of tags in which I follows only its own type's B or I; otherwise "
            "each word's likeliest tag.",
            "tokenizer": SAVED,
            "overlap": self._tagger.overlap,
            **self._tagger.tagging.model_dump(),
        }

    def write_side_files(self, folder: str) -> None:
        self._tagger.tokenizer.write(folder)
        whole = self._tagger.tokenizer.standalone()
        whole.enable_truncation(self._tagger.tagging.max_seq_length, stride=self._tagger.overlap)
        whole.save(f"{folder}/{SAVED}", pretty=False)

    def probes(self) -> Iterator[Arrays]:
        for repeats in ((2,), (1, 2, 3), (1, 30)):
            encodings = self._tagger.tokenizer.encode([_TEXT * count for count in repeats])
            yield self._tagger.padded([self._tagger.windows_of(tokens.ids)[0] for tokens in encodings])

    def probabilities(self, outputs: Arrays) -> np.ndarray:
        return special.softmax(outputs["logits"], axis=-1).reshape(-1, len(self._tagger.tagging.tags))

    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        def run_windows(windows: Sequence[Window]) -> list[tuple[np.ndarray, np.ndarray]]:
            batches = (run(self._tagger.padded(batch))["logits"] for batch in batched(windows, _BATCH))
            return [(logits, np.zeros(1)) for batch in batches for logits in batch]

        documents = list(read_documents(records, split))
        results = scoring.Results(self._model.card.labels)
        outputs = self._tagger.tag((document.text for document in documents), run_windows)
        for document, tagged in zip(documents, outputs, strict=True):
            results.add(document.spans, tagged.prediction)
        return results.score(range(len(documents)))
