"""Reads and writes an encoder's checkpoint: a stripped backbone or a model folder."""

import glob
import json
import os
import re

import numpy as np
import safetensors.numpy

from regraft import storage
from regraft.backbones.text.config import EncoderConfig, HeadSpec, read_config
from regraft.backbones.text.families import FAMILIES
from regraft.backbones.text.tokenizer_files import read_tokenizer
from regraft.checkpoints import locate, safetensors_format
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError, join_first

Weights = dict[str, np.ndarray]

# With relative positions: each head's bias for each bucket of distances.
DISTANCE_BIAS = "encoder.relative_attention_bias.weight"
DISTANCE_BUCKETS = 32

_PREFIX = re.compile(rf"^(.*/)?({'|'.join(family.weight_prefix for family in FAMILIES.values())})[/.]")
_UNUSED = re.compile(r"pooler\.|embeddings\.(position|token_type)_ids$")
_TASK_HEADS = ("classifier.", "qa_outputs.")


def _shapes(config: EncoderConfig, head: HeadSpec | None) -> dict[str, tuple[int, ...]]:
    """Lists every weight, as Transformers names and lays out a BERT's. This is the variables' order too."""
    width = config.hidden_size
    inner = config.intermediate_size
    tables = {"word": config.vocab_size, "position": config.max_position_embeddings}
    tables |= {"token_type": config.type_vocab_size} if config.family.segment_embeddings else {}
    block: dict[str, tuple[int, ...]] = {
        **{f"attention.self.{part}": (width, width) for part in ("query", "key", "value")},
        "attention.output.dense": (width, width),
        "attention.output.LayerNorm": (width,),
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": (width,),
    }
    layers = {f"encoder.layer.{n}.{k}": block[k] for n in range(config.num_hidden_layers) for k in block}
    layers |= {"embeddings.LayerNorm": (width,)} | ({head.name: (head.units, width)} if head else {})
    bias = {DISTANCE_BIAS: (DISTANCE_BUCKETS, config.num_attention_heads)}
    return (
        {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
        | (bias if config.family.relative_positions else {})
        | {f"{name}.weight": shape for name, shape in layers.items()}
        | {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    )


def _to_transformers(name: str, tensor: np.ndarray, head: HeadSpec | None) -> tuple[str, np.ndarray]:
    """Converts from Google's TF1 names and layout, and from the older names of Transformers itself."""
    tensor = tensor.T if name.endswith("/kernel") else tensor
    if head:
        name = re.sub(rf"^{head.tf1_prefix}(weight|bias)s?$", rf"{head.name}.\1", name)
    name = re.sub(r"layer_(\d+)/", r"layer.\1.", _PREFIX.sub("", name)).replace("/", ".")
    name = re.sub(r"\.(kernel|gamma)$", ".weight", re.sub(r"\.beta$", ".bias", name))
    return re.sub(r"_embeddings$", "_embeddings.weight", name), tensor


def _is_trained(folder: str, backbone: StrippedCheckpoint | None) -> bool:
    """Tells whether a checkpoint, or the one that was stripped, was trained to classify, answer or embed."""
    names = safetensors_format.read_names(glob.glob(f"{glob.escape(folder)}/*.safetensors"))
    has_head = any(name.startswith(_TASK_HEADS) for name in (*names, *(backbone.dropped if backbone else ())))
    return has_head or os.path.isfile(f"{folder}/{locate.MODULES}")


class EncoderCheckpoint:
    """Opens an encoder's configuration and tokenizer, and reads its weights on demand.

    Args:
        folder: A local folder.
        name: What messages call the model. By default, the backbone's source or else the folder.
        head: The task's head, which the checkpoint may hold too.
        lower_case: The casing that the user asked for. A backbone holds that itself.
    """

    def __init__(
        self, folder: str, name: str = "", *, head: HeadSpec | None = None, lower_case: bool | None = None
    ) -> None:
        backbone = StrippedCheckpoint.read(folder) if StrippedCheckpoint.is_in(folder) else None
        self._folder = folder
        self._name = name or (backbone.source if backbone else folder)
        self._head = head
        self.config = config = read_config(folder, self._name, head)
        lower_case = backbone.lower_case if backbone else lower_case
        is_trained = _is_trained(folder, backbone)
        self.tokenizer = read_tokenizer(folder, self._name, config.vocab_size, lower_case, is_trained)

    def tensors(self) -> Weights:
        """Reads all that is stored, without the family's prefix, and checks nothing."""
        checkpoint = locate.files_at(self._folder, self._name)
        if checkpoint.format == "tensorflow":
            from regraft.checkpoints import tensorflow_format

            stored = tensorflow_format.read_tensors(checkpoint)
        elif checkpoint.format == "safetensors":
            stored = safetensors_format.read_tensors(checkpoint.files)
        else:
            raise RegraftError(f"{self._name} is a Keras file. Use Google's or Hugging Face's BERT.")
        return dict(_to_transformers(key, np.asarray(value), self._head) for key, value in stored.items())

    def weights(self, tensors: Weights | None = None) -> Weights:
        """Returns the weights, under BERT's names. The head may be absent; any other mismatch is an error.

        A caller that has read the `tensors` passes those that it has no other use for.
        """
        tensors = self.tensors() if tensors is None else tensors
        head = self._head
        shapes = _shapes(self.config, head if head and f"{head.name}.weight" in tensors else None)
        names = {self.stored_name(name): name for name in shapes}
        mismatches = {
            "Missing": [key for key in names if key not in tensors],
            "Wrong shape": [
                f"{key} {list(tensors[key].shape)}"
                for key, name in names.items()
                if key in tensors and tensors[key].shape != shapes[name]
            ],
            "Unexpected": [key for key in tensors if key not in names and not _UNUSED.match(key)],
        }
        if lines := "".join(f"\n  {kind}: {join_first(keys)}" for kind, keys in mismatches.items() if keys):
            raise RegraftError(
                f"The weights of {self._name} do not fit its configuration.{lines}\n"
                "Check that its files belong together."
            )
        return {name: tensors[key].astype(np.float32, copy=False) for key, name in names.items()}

    def write(self, weights: Weights, folder: str, config: dict[str, object] | None = None) -> None:
        """Writes the weights, configuration and tokenizer as a folder that Transformers loads too."""
        tensors = {}
        prefix = self.config.family.weight_prefix
        for name, tensor in weights.items():
            is_encoder = name.startswith(("embeddings.", "encoder.", "pooler."))
            tensors[f"{prefix}.{self.stored_name(name)}" if is_encoder else name] = np.ascontiguousarray(
                tensor
            )
        safetensors.numpy.save_file(tensors, f"{folder}/{locate.WEIGHTS}", metadata={"format": "pt"})
        described = json.dumps(config or self.config.to_transformers(self._head), indent=2)
        storage.write_bytes(f"{folder}/{locate.CONFIG}", described.encode())
        self.tokenizer.write(folder)

    def stored_name(self, name: str) -> str:
        """Turns BERT's name for a weight of the encoder into the family's."""
        for part, replacement in self.config.family.weight_names:
            name = name.replace(part, replacement)
        return name
