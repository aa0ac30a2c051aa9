"""A stripped backbone or a model folder, as question answering reads it."""

import json
import re

import numpy as np
import safetensors.numpy

from regraft import storage
from regraft.backbones.text.config import EncoderConfig, read
from regraft.backbones.text.tokenizer import Vocabulary
from regraft.checkpoints import locate, safetensors_format
from regraft.checkpoints.strip import Backbone
from regraft.errors import RegraftError, join_first

HEAD = "qa_outputs"

Weights = dict[str, np.ndarray]

_DISTILBERT = {
    "encoder.layer": "transformer.layer",
    "attention.self.query": "attention.q_lin",
    "attention.self.key": "attention.k_lin",
    "attention.self.value": "attention.v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}
_NOT_RUN = re.compile(r"pooler\.|embeddings\.(position|token_type)_ids$")


def shapes(sizes: EncoderConfig, head: bool) -> dict[str, tuple[int, ...]]:
    """Every weight, as Transformers names and lays out a BERT's."""
    width, inner = sizes.hidden_size, sizes.intermediate_size
    tables = {"word": sizes.vocab_size, "position": sizes.max_position_embeddings}
    tables |= {"token_type": sizes.type_vocab_size} if sizes.model_type == "bert" else {}
    block: dict[str, tuple[int, ...]] = {
        **{f"attention.self.{part}": (width, width) for part in ("query", "key", "value")},
        "attention.output.dense": (width, width),
        "attention.output.LayerNorm": (width,),
        "intermediate.dense": (inner, width),
        "output.dense": (width, inner),
        "output.LayerNorm": (width,),
    }
    layers = {
        f"encoder.layer.{n}.{name}": shape
        for n in range(sizes.num_hidden_layers)
        for name, shape in block.items()
    }
    layers |= {"embeddings.LayerNorm": (width,)} | ({HEAD: (2, width)} if head else {})
    return (
        {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
        | {f"{name}.weight": shape for name, shape in layers.items()}
        | {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    )


def _renamed(name: str, sizes: EncoderConfig) -> str:
    if sizes.model_type == "distilbert":
        for ours, theirs in _DISTILBERT.items():
            name = name.replace(ours, theirs)
    return name


def _in_transformers_terms(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    """From Google's TF1 names, and from the older ones of Transformers itself."""
    tensor = tensor.T if name.endswith("/kernel") else tensor
    name = re.sub(r"^cls/squad/output_(weight|bias)s?$", rf"{HEAD}.\1", name)
    name = re.sub(r"layer_(\d+)/", r"layer.\1.", re.sub(r"^(.*/)?(distil)?bert[/.]", "", name)).replace(
        "/", "."
    )
    name = re.sub(r"\.(kernel|gamma)$", ".weight", re.sub(r"\.beta$", ".bias", name))
    return re.sub(r"_embeddings$", "_embeddings.weight", name), tensor


class EncoderCheckpoint:
    def __init__(self, folder: str, shown: str = "") -> None:
        mark = Backbone.read(folder) if Backbone.is_in(folder) else None
        self._folder, self._shown = folder, shown or (mark.source if mark else folder)
        self.architecture = read(folder, self._shown)
        self.vocabulary = Vocabulary(
            folder, self._shown, self.architecture.vocab_size, mark.lower_case if mark else None
        )

    def weights(self) -> Weights:
        """Strictly: every weight is there in its shape, and nothing else is. The head may be missing."""
        found = locate.files_at(self._folder, self._shown)
        if found.format == "tensorflow":
            from regraft.checkpoints import tensorflow_format

            stored = tensorflow_format.read_tensors(found)
        elif found.format == "safetensors":
            stored = safetensors_format.read_tensors(found.files)
        else:
            raise RegraftError(f"{self._shown} is a Keras file. Use Google's or Hugging Face's BERT.")
        tensors = dict(_in_transformers_terms(name, np.asarray(tensor)) for name, tensor in stored.items())
        wanted = shapes(self.architecture, head=f"{HEAD}.weight" in tensors)
        names = {_renamed(name, self.architecture): name for name in wanted}
        faults = {
            "lacks": [name for name in names if name not in tensors],
            "has another shape for": [
                f"{name} {list(tensors[name].shape)}"
                for name, ours in names.items()
                if name in tensors and tensors[name].shape != wanted[ours]
            ],
            "has left over": [name for name in tensors if name not in names and not _NOT_RUN.match(name)],
        }
        if any(faults.values()):
            lines = "".join(
                f"\n  It {fault}: {join_first(items)}" for fault, items in faults.items() if items
            )
            raise RegraftError(
                f"The weights of {self._shown} do not fit its configuration.{lines}\n"
                "Check that its files belong together."
            )
        return {ours: tensors[name].astype(np.float32, copy=False) for name, ours in names.items()}

    def write(self, weights: Weights, folder: str) -> None:
        """As a folder that Transformers loads too."""
        kind = self.architecture.model_type
        tensors = {
            name
            if name.startswith(HEAD)
            else f"{kind}.{_renamed(name, self.architecture)}": np.ascontiguousarray(tensor)
            for name, tensor in weights.items()
        }
        safetensors.numpy.save_file(tensors, f"{folder}/{locate.WEIGHTS}", metadata={"format": "pt"})
        config = json.dumps(self.architecture.transformers_config(), indent=2)
        storage.write_bytes(f"{folder}/{locate.CONFIG}", config.encode())
        self.vocabulary.write(folder)
