"""Computes the feature vectors of texts, for extraction, validation, scoring and prediction alike."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from regraft.backbones.text.tokenizer import Tokenizer
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.records import Record
from regraft.parallel import batched
from regraft.storage import fingerprints
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.text import sentence_model
from regraft.tasks.text.checkpoint import ENCODER_SCOPES, TextArchitecture, TextCheckpoint
from regraft.tasks.text.network import SIGNATURE, TextNetwork
from regraft.tokens import truncation
from regraft.tokens.batching import BatchRunner
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision

# Texts are sorted by length within this many.
SORT_BUFFER = 2048
# The code that a vector depends on.
_SOURCE_FOLDERS = ("backbones/text", "tasks/text", "tokens")


class TextEmbedder(CachedEmbedder):
    noun = "text"
    lookup_size = SORT_BUFFER

    def __init__(
        self, network: TextNetwork, tokenizer: Tokenizer, texts: int = 0, cache: FeatureCache = FeatureCache()
    ) -> None:
        """`texts` is how many will be asked for, which decides how many of them the cache holds."""
        super().__init__(cache.for_network(_key(network, tokenizer) if cache else "", network.width, texts))
        self._tokenizer = tokenizer
        self._prompt = network.architecture.prompt
        self._length = network.architecture.max_seq_length
        self._runner = BatchRunner(network, lambda net, x: [net.features(x)], SIGNATURE, self._length, "text")

    def key_of(self, record: Record) -> str:
        """Hashes the text as it is. Its digest ignores spacing, which some tokenizers do not."""
        return fingerprints.of_bytes(record.data.encode())

    def compute(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        for group in batched(texts, SORT_BUFFER):
            yield from self.vectors(group)

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        encoded = truncation.encode(texts, self._tokenizer, self._length, self._prompt)

        def run(chosen: list[int], room: int) -> list[np.ndarray]:
            batch = truncation.padded([encoded[n] for n in chosen], self._tokenizer, self._length)
            return list(self._runner.forward(batch)[0])

        return np.stack(self._runner.each([len(ids) + 2 for ids in encoded], run))


def _key(network: TextNetwork, tokenizer: Tokenizer) -> str:
    """Hashes all that a text's features depend on."""
    scopes = (*ENCODER_SCOPES, sentence_model.SCOPE)
    names = sorted(name for name in network.variables if name.startswith(scopes))
    return fingerprints.of_values(
        fingerprints.of_weights(network.variables[name] for name in names),
        network.config.model_dump(exclude={"head_dropout"}),
        network.architecture.model_dump(exclude={"hidden"}),
        network.architecture.normalises,
        tokenizer.whole_fingerprint(),
        network.precision,
        fingerprints.of_code(*_SOURCE_FOLDERS),
    )


def frozen_embedder(
    architecture: TextArchitecture, backbone: str, texts: int, cache: FeatureCache
) -> TextEmbedder:
    """Builds the embedder of a local backbone, in the precision that suits this machine."""
    checkpoint = TextCheckpoint(backbone)
    with allocating_weights():
        network = TextNetwork(
            checkpoint.config, checkpoint.feature_weights(), architecture, inference_precision()
        )
    return TextEmbedder(network, checkpoint.tokenizer, texts, cache)
