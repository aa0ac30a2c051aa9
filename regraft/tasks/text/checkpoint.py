"""Reads a backbone or a model folder for text classification, and writes the latter."""

import json
import re
from typing import Literal

import numpy as np
import safetensors.numpy

from regraft import storage
from regraft.backbones.text.config import classifies_text
from regraft.backbones.text.tokenizer import CONFIG as TOKENIZER_CONFIG
from regraft.backbones.text.weights import EncoderCheckpoint, Weights
from regraft.checkpoints import locate, safetensors_format
from regraft.classification.heads.head import Head
from regraft.errors import RegraftError
from regraft.storage.documents import Value
from regraft.tasks.text import transformers_format
from regraft.tasks.text.transformers_format import POOLING_KEY

HEAD_FILE = "head.safetensors"
_DEFAULT_LENGTH = 256
_POOLING_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_CLASSIFIER = re.compile(r"(pre_)?classifier\.")

Pooling = Literal["mean", "cls"]


class TextArchitecture(Value):
    """What a card says of the network, besides the encoder's own config.json.

    Attributes:
        hidden: What lies between the features and the last layer: a kernel's similarities, or the dense
            layer of a head that Transformers trained. Features are layer-normalised unless it is that.
    """

    pooling: Pooling
    max_seq_length: int
    hidden: Literal["none", "kernel", "tanh", "relu"] = "none"

    @property
    def normalises(self) -> bool:
        return self.hidden in ("none", "kernel")


def weights_of(head: Head) -> Weights:
    """Names a fitted head's arrays, with kernels laid out as in PyTorch."""
    weights = {"head.weight": head.kernel.T, "head.bias": head.bias}
    if centres := head.centres:
        weights |= {"centres.weight": centres.directions.T, "centres.mean": centres.mean}
        weights |= {"centres.scale": centres.scale}
    return {name: value.astype(np.float32) for name, value in weights.items()}


class TextCheckpoint(EncoderCheckpoint):
    """Leaves out the pooling block of a folder that Regraft wrote, unless told to take it `whole`."""

    def __init__(self, folder: str, name: str = "", whole: bool = False) -> None:
        super().__init__(folder, name)
        self._pooled_by = None if whole else locate.read_json(folder, locate.CONFIG).get(POOLING_KEY)
        if self._pooled_by:
            self.config = self.config.model_copy(
                update={"num_hidden_layers": self.config.num_hidden_layers - 1}
            )

    def pooling(self) -> Pooling:
        """Returns the checkpoint's own. The mean does best for one that was trained with neither."""
        stored = locate.read_json(self._folder, locate.POOLING)
        modes = [_POOLING_MODES.get(key, key) for key, on in stored.items() if "_mode_" in key and on]
        modes = modes or [stored.get("pooling_mode") or self._pooled_by or ""]
        if modes == [""]:
            return "cls" if classifies_text(self._folder) else "mean"
        if modes not in (["mean"], ["cls"]):
            raise RegraftError(
                f"{self._name} pools by {' and '.join(map(str, modes))}, and Regraft by the mean or the "
                f"first token.\nUse another model, or a copy without {locate.POOLING}."
            )
        return "mean" if modes == ["mean"] else "cls"

    def length(self, wanted: int | None) -> int:
        """Returns how many tokens of a text are kept, given --max-seq-length."""
        if (wanted or 0) > (most := self.config.max_tokens):
            raise RegraftError(f"This model takes at most {most} tokens. Lower --max-seq-length.")
        return wanted or min(_DEFAULT_LENGTH, most)

    def encoder_weights(self, tensors: Weights | None = None) -> Weights:
        block = self.stored_name(f"encoder.layer.{self.config.num_hidden_layers}.") if self._pooled_by else ()
        stored = (self.tensors() if tensors is None else tensors).items()
        return self.weights({k: v for k, v in stored if not (k.startswith(block) or _CLASSIFIER.match(k))})

    def model_weights(self) -> Weights:
        """Reads a model folder's encoder and head."""
        return self.encoder_weights() | safetensors_format.read_tensors([f"{self._folder}/{HEAD_FILE}"])

    def write_model(
        self,
        weights: Weights,
        architecture: TextArchitecture,
        labels: list[str],
        multi_label: bool,
        folder: str,
    ) -> None:
        """Writes the encoder with as much of the head as Transformers can hold, and the whole head apart."""
        head = {
            k: np.ascontiguousarray(v)
            for k, v in weights.items()
            if not k.startswith(("embeddings.", "encoder."))
        }
        encoder = {name: value for name, value in weights.items() if name not in head}
        config = self.config.to_transformers(None)
        if architecture.normalises:
            linear = head if architecture.hidden == "none" else None
            added, config = transformers_format.on_top(self.config, architecture.pooling, linear)
            encoder |= added
            config |= transformers_format.described(labels, multi_label) if linear else {}
        self.write(encoder, folder, config)
        safetensors.numpy.save_file(head, f"{folder}/{HEAD_FILE}")
        settings = locate.read_json(folder, TOKENIZER_CONFIG) | {
            "model_max_length": architecture.max_seq_length
        }
        storage.write_bytes(f"{folder}/{TOKENIZER_CONFIG}", json.dumps(settings, indent=2).encode())
