"""Computes the feature vectors of texts, for extraction, validation, scoring and prediction alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regraft.classification.embedder import CachedEmbedder
from regraft.classification.heads.head import sketch_of
from regraft.classification.records import Record
from regraft.parallel import batched_by_size
from regraft.storage import fingerprints
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.text import sentence_model
from regraft.tasks.text.checkpoint import ENCODER_SCOPES, TextArchitecture, TextCheckpoint
from regraft.tasks.text.network import SIGNATURE, TextNetwork
from regraft.tasks.text.value import Text, size_of
from regraft.tokens.batching import BatchRunner
from regraft.tokens.truncation import Tokens
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision

# Texts are sorted by length within this many.
SORT_BUFFER = 2048
# Fewer, if they are so long that progress would seem to stand still.
SORTED_CHARACTERS = 1 << 19
# The code that a vector depends on.
_SOURCE_FOLDERS = ("backbones/text", "tasks/text", "tokens")


class TextEmbedder(CachedEmbedder):
    noun = "text"
    lookup_size = SORT_BUFFER

    def __init__(
        self,
        network: TextNetwork,
        texts: int = 0,
        cache: FeatureCache = FeatureCache(),
        with_ngrams: bool = False,
    ) -> None:
        """`texts` is how many will be asked for, which decides how many of them the cache holds."""
        cache = cache if network.architecture.encoder else FeatureCache()
        self._with_ngrams = with_ngrams
        super().__init__(cache.for_network(_key(network) if cache else "", network.width, texts))
        self._network = network
        self.width = network.width
        length = network.architecture.max_seq_length
        self._runner = BatchRunner(network, lambda net, x: [net.features(x)], SIGNATURE, length, "text")

    def key_of(self, record: Record) -> str:
        """Hashes the text as it is. Its digest ignores spacing, which some tokenizers do not."""
        return fingerprints.of_values(record.data)

    def ngrams_of(self, texts: Sequence[Text]) -> Sequence[np.ndarray | None]:
        if not self._with_ngrams:
            return super().ngrams_of(texts)
        groups = batched_by_size(texts, size_of, SORTED_CHARACTERS, SORT_BUFFER)
        return [
            one for group in groups for one in self._network.ngram_buckets(self._network.tokens_of(group))
        ]

    def compute(self, texts: Iterable[Text]) -> Iterator[np.ndarray]:
        for group in batched_by_size(texts, size_of, SORTED_CHARACTERS, SORT_BUFFER):
            yield from self.vectors(group)

    def for_export(
        self, batches: Iterable[Sequence[Text]]
    ) -> tuple[Callable[[Sequence[Any]], Any], list[dict]]:
        network = self._network.in_float32()
        arrays = [network.padded(network.tokens_of(batch)) for batch in batches]
        return lambda tensors: network.features(dict(zip(SIGNATURE, tensors, strict=True))), arrays

    def vectors(self, texts: Sequence[Text]) -> np.ndarray:
        return self.of_tokens(self._network.tokens_of(texts))

    def of_tokens(self, examples: Sequence[Tokens]) -> np.ndarray:
        if not self._network.architecture.encoder:
            return np.stack([sketch_of(buckets) for buckets in self._network.ngram_buckets(examples)])

        def run(chosen: list[int], room: int) -> list[np.ndarray]:
            return list(self._runner.forward(self._network.padded([examples[n] for n in chosen]))[0])

        return np.stack(self._runner.each([sum(map(len, one.parts)) + 2 for one in examples], run))


def _key(network: TextNetwork) -> str:
    """Hashes all that a text's features depend on."""
    scopes = (*ENCODER_SCOPES, sentence_model.SCOPE)
    names = sorted(name for name in network.variables if name.startswith(scopes))
    return fingerprints.of_values(
        fingerprints.of_weights(network.variables[name] for name in names),
        network.config.model_dump(exclude={"head_dropout"}),
        network.architecture.model_dump(exclude={"hidden", "ngrams", "long_texts"}),
        network.architecture.normalises,
        network.tokenizer.whole_fingerprint(),
        network.precision,
        fingerprints.of_code(*_SOURCE_FOLDERS),
    )


def frozen_embedder(
    architecture: TextArchitecture,
    backbone: str,
    texts: int,
    cache: FeatureCache,
    with_ngrams: bool = False,
    precision: str = "mixed",
) -> TextEmbedder:
    """Builds the embedder of a local backbone, in the precision that suits this machine."""
    checkpoint = TextCheckpoint(backbone)
    weights = checkpoint.feature_weights() if architecture.encoder else {}
    with allocating_weights():
        network = TextNetwork(checkpoint, weights, architecture, inference_precision(precision))
    return TextEmbedder(network, texts, cache, with_ngrams)
