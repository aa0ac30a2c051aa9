"""Reads a backbone or a model folder for text classification, and writes the latter."""

import functools
import json
import re
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import Field

from regraft import storage
from regraft.backbones.text.config import CLASSIFIER_SUFFIX, classifies_text
from regraft.backbones.text.weights import EncoderCheckpoint, Weights
from regraft.checkpoints import locate, safetensors_format
from regraft.classification.heads.head import Head, Ngrams
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.storage.documents import Value
from regraft.tasks.text import sentence_model, shipped_tokenizer, transformers_format
from regraft.tasks.text.sentence_model import Layer, Pooling, SentenceModel
from regraft.tasks.text.settings import DEFAULT_LENGTH
from regraft.tasks.text.transformers_format import POOLING_KEY, SCALE_KEY
from regraft.tokens import truncation

HEAD_FILE = "head.safetensors"
NGRAMS = "ngrams."
ENCODER_SCOPES = ("embeddings.", "encoder.")
# In config.json: a model folder's `SentenceModel` and pooling, so that it can be a backbone in its turn.
_SENTENCE_KEY = "regraft_sentence_model"
# In config.json: the folder has only the vocabulary of the encoder that it describes.
_NO_ENCODER_KEY = "regraft_ngrams_only"
_CLASSIFIER = re.compile(r"(pre_)?classifier\.")


class TextArchitecture(Value):
    """What a card says of the network, besides the encoder's own config.json.

    Attributes:
        max_seq_length: The most tokens in a window.
        max_tokens: The most that are read of a text, in several windows. With 0, only the first is.
        long_texts: Whether some of its own data took several windows, of which Transformers would read one.
        text_pair: Whether it was trained on pairs of texts.
        hidden: What lies between the features and the last layer: a kernel's similarities, or the dense
            layer of a head that Transformers trained. Features are layer-normalised unless it is that.
        prompt: What is put before each text.
        sentence_layers: The modules of Sentence Transformers that follow the pooling.
        ngrams: Whether a layer on the n-grams of the tokens adds to the logits.
        encoder: Whether it has one. If not, the n-grams alone give the logits.
    """

    pooling: Pooling
    max_seq_length: int
    max_tokens: int = Field(default=0, exclude_if=lambda max_tokens: not max_tokens)
    long_texts: bool = Field(default=False, exclude_if=lambda long_texts: not long_texts)
    text_pair: bool = Field(default=False, exclude_if=lambda text_pair: not text_pair)
    hidden: Literal["none", "kernel", "tanh", "relu"] = "none"
    prompt: str = Field(default="", exclude_if=lambda prompt: not prompt)
    sentence_layers: list[Layer] = Field(default=[], exclude_if=lambda layers: not layers)
    ngrams: bool = Field(default=False, exclude_if=lambda ngrams: not ngrams)
    encoder: bool = Field(default=True, exclude_if=lambda encoder: encoder)

    @property
    def reach(self) -> int:
        """The number of tokens past which a text is truncated."""
        return self.max_tokens or self.max_seq_length

    @property
    def takes_pairs(self) -> bool:
        """Transformers does not record whether one of its classifiers was trained on pairs."""
        return self.text_pair or not self.normalises

    def sized(self, length: int, max_tokens: int) -> "TextArchitecture":
        """Returns one with other windows."""
        sizes = {
            "max_seq_length": min(length, max_tokens or length),
            "max_tokens": max_tokens * (max_tokens > length),
        }
        return self.model_copy(update=sizes)

    @property
    def normalises(self) -> bool:
        return self.hidden in ("none", "kernel")


def weights_of(head: Head) -> Weights:
    """Names a fitted head's arrays, with kernels laid out as in PyTorch."""
    weights = {"head.weight": head.kernel.T, "head.bias": head.bias}
    if centres := head.centres:
        weights |= {"centres.weight": centres.directions.T, "centres.mean": centres.mean}
        weights |= {"centres.scale": centres.scale}
    if ngrams := head.ngrams:
        # As floats, like every other weight. They are too small to be rounded.
        weights |= {f"{NGRAMS}{name}": value for name, value in vars(ngrams).items()}
    return {name: value.astype(np.float32) for name, value in weights.items()}


def ngrams_in(weights: Weights) -> Ngrams:
    buckets, squares, kernel = (weights[f"{NGRAMS}{name}"] for name in ("buckets", "squares", "kernel"))
    return Ngrams(buckets.astype(np.int32), squares, kernel)


class TextCheckpoint(EncoderCheckpoint):
    """Leaves out the pooling block of a folder that Regraft wrote, unless told to take it `whole`."""

    def __init__(
        self, folder: str, name: str = "", whole: bool = False, lower_case: bool | None = None
    ) -> None:
        super().__init__(folder, name, lower_case=lower_case)
        self._stored = locate.read_json(folder, locate.CONFIG)
        if self._stored.get(_NO_ENCODER_KEY) and not ModelCard.is_in(folder):
            raise RegraftError(
                f"{self._name} is a model of n-grams, with no encoder to start from. Leave out --model."
            )
        self._pooled_by = None if whole else self._stored.get(POOLING_KEY)
        if self._pooled_by:
            self.config = self.config.model_copy(
                update={"num_hidden_layers": self.config.num_hidden_layers - 1}
            )

    @functools.cached_property
    def _sentence(self) -> tuple[SentenceModel, Weights]:
        if not (stored := self._stored.get(_SENTENCE_KEY)):
            return sentence_model.read(
                self._folder, self._name, self.config.hidden_size, self.tokenizer.lower_case
            )
        model = SentenceModel.model_validate(stored)
        files = [f"{self._folder}/{locate.SENTENCE_LAYERS}"] if model.layers else []
        return model, safetensors_format.read_tensors(files)

    def prompt(self) -> str:
        return self._sentence[0].prompt

    def pooling(self) -> Pooling:
        """Returns the checkpoint's own. The mean does best for one that was trained with neither."""
        stored = self._pooled_by or self._stored.get(_SENTENCE_KEY, {}).get("pooling")
        default: Pooling = "cls" if classifies_text(self._folder) else "mean"
        return stored or sentence_model.read_pooling(self._folder, self._name) or default

    def length(self, wanted: int | None) -> int:
        """Returns how many tokens a window holds, given --max-seq-length."""
        if (wanted or 0) > (most := self.config.max_tokens):
            raise RegraftError(f"This model takes at most {most} tokens. Lower --max-seq-length.")
        model = self._sentence[0]
        length = wanted or min(model.max_seq_length or DEFAULT_LENGTH, most)
        (prompt,) = self.tokenizer.encode([model.prompt])
        if len(prompt.ids) >= truncation.room_in(length, self.tokenizer.template):
            raise RegraftError(
                f"{self._name} has no room for a text in {length} tokens. Raise --max-seq-length."
            )
        return length

    def architecture(self, max_seq_length: int | None) -> TextArchitecture:
        """Describes the network that gives the checkpoint's own embeddings as features."""
        model = self._sentence[0]
        shipped_tokenizer.refuse_differences(self.tokenizer, model.prompt, self._name)
        return TextArchitecture(
            pooling=self.pooling(),
            max_seq_length=self.length(max_seq_length),
            prompt=model.prompt,
            sentence_layers=list(model.layers),
        )

    def resized(
        self, architecture: TextArchitecture, length: int | None, max_tokens: int | None
    ) -> TextArchitecture:
        """Applies --max-seq-length and --max-tokens, where they are given."""
        resized = architecture.sized(
            self.length(length or architecture.max_seq_length), max_tokens or architecture.max_tokens
        )
        (prompt,) = self.tokenizer.encode([architecture.prompt])
        parts = 1 + architecture.text_pair
        if truncation.room_in(resized.max_seq_length, self.tokenizer.template, parts) < parts * (
            len(prompt.ids) + 1
        ):
            raise RegraftError(
                f"{self._name} has no room for the text. Raise --max-seq-length or --max-tokens."
            )
        return resized

    def encoder_weights(self, tensors: Weights | None = None) -> Weights:
        block = self.stored_name(f"encoder.layer.{self.config.num_hidden_layers}.") if self._pooled_by else ()
        stored = (self.tensors() if tensors is None else tensors).items()
        weights = self.weights({k: v for k, v in stored if not (k.startswith(block) or _CLASSIFIER.match(k))})
        scale = self._stored.get(SCALE_KEY, 1) if self._pooled_by else 1
        return transformers_format.scaled(self.config, weights, 1 / scale)

    def feature_weights(self) -> Weights:
        """Reads all that the features depend on: the encoder, and any layers after the pooling."""
        return self.encoder_weights() | self._sentence[1]

    def model_weights(self) -> Weights:
        """Reads a model folder's whole network."""
        features = {} if self._stored.get(_NO_ENCODER_KEY) else self.feature_weights()
        return features | safetensors_format.read_tensors([f"{self._folder}/{HEAD_FILE}"])

    def _pools_in_a_block(self, architecture: TextArchitecture) -> bool:
        """Tells whether one more block can give the features. It needs attention that is even."""
        is_plain = architecture.normalises and architecture.encoder and not architecture.sentence_layers
        return is_plain and not self.config.family.relative_positions

    def fits_transformers(self, architecture: TextArchitecture) -> bool:
        """Tells whether Transformers' own classifiers can give a network's answers."""
        is_linear = architecture.hidden == "none" and not (architecture.ngrams or architecture.long_texts)
        return is_linear and self._pools_in_a_block(architecture)

    def write_model(
        self,
        weights: Weights,
        architecture: TextArchitecture,
        labels: list[str],
        problem_type: str,
        folder: str,
    ) -> None:
        """Writes the encoder with as much of the rest as Transformers can hold, and all the rest apart."""
        encoder = {name: value for name, value in weights.items() if name.startswith(ENCODER_SCOPES)}
        rest = {name: np.ascontiguousarray(value) for name, value in weights.items() if name not in encoder}
        layers = {name: value for name, value in rest.items() if name.startswith(sentence_model.SCOPE)}
        head = {name: value for name, value in rest.items() if name not in layers}
        config = self.config.to_transformers(None)
        if self._pools_in_a_block(architecture):
            encoder, config = transformers_format.with_pooling(self.config, encoder, architecture.pooling)
        if self.fits_transformers(architecture):
            encoder |= transformers_format.classifier(self.config, head)
            config |= transformers_format.described(self.config, labels, problem_type)
        else:
            encoder |= transformers_format.no_classifier(self.config)
            # Or a pipeline would load it as a bare encoder, and fail only on the first text.
            config["architectures"] = [self.config.family.class_prefix + CLASSIFIER_SUFFIX]
        config[_SENTENCE_KEY] = {
            "pooling": architecture.pooling,
            "prompt": architecture.prompt,
            "max_seq_length": architecture.max_seq_length,
            "layers": architecture.sentence_layers,
        }
        if architecture.encoder:
            self.write(encoder, folder, config)
        else:
            # Without its file of weights, Transformers refuses the folder.
            described = json.dumps(config | {_NO_ENCODER_KEY: True}, indent=2)
            storage.write_bytes(f"{folder}/{locate.CONFIG}", described.encode())
        safetensors.numpy.save_file(head, f"{folder}/{HEAD_FILE}")
        if layers:
            safetensors.numpy.save_file(layers, f"{folder}/{locate.SENTENCE_LAYERS}")
        self.write_tokenizer(architecture, folder)

    def write_tokenizer(self, architecture: TextArchitecture, folder: str) -> None:
        has_segments = architecture.takes_pairs and self.config.family.segment_embeddings
        sizes = architecture.max_seq_length, architecture.reach
        shipped_tokenizer.write(self.tokenizer, *sizes, architecture.prompt, has_segments, folder)
