"""SigLIP's text tower, which puts a class's name among the features of images. It runs once, in NumPy."""

import os
from collections.abc import Sequence

import numpy as np
import tokenizers
from scipy import special

from regraft.checkpoints import locate
from regraft.checkpoints.safetensors_format import read_names, read_tensors
from regraft.errors import RegraftError
from regraft.parallel import batched

_SCOPE = "text_model."
_TOKENIZER = "tokenizer.json"
_AT_ONCE = 32


def refuse_lacking(backbone: str, name: str) -> None:
    """Raises unless a stripped checkpoint has the tower and its tokenizer."""
    is_siglip = backbone and locate.read_json(backbone, locate.CONFIG).get("model_type") == "siglip"
    has_tower = is_siglip and any(
        key.startswith(_SCOPE) for key in read_names([f"{backbone}/{locate.WEIGHTS}"])
    )
    if not (has_tower and os.path.isfile(f"{backbone}/{_TOKENIZER}")):
        raise RegraftError(
            f"{name} cannot read the names in --classes: that needs SigLIP with its text tower and its "
            f"{_TOKENIZER}.\nLeave out --model, or label examples of every class and leave out --classes."
        )


def features(backbone: str, names: Sequence[str]) -> np.ndarray:
    """Returns a row for each name, from the checkpoint in a local folder."""
    refuse_lacking(backbone, "The backbone")
    stored = read_tensors([f"{backbone}/{locate.WEIGHTS}"], skip=f"(?!{_SCOPE})")
    tower = _Tower(
        {name.removeprefix(_SCOPE): value.astype(np.float32) for name, value in stored.items()},
        locate.read_json(backbone, locate.CONFIG).get("text_config", {}).get("num_attention_heads", 12),
    )
    tokenizer = tokenizers.Tokenizer.from_file(f"{backbone}/{_TOKENIZER}")
    padding = locate.read_json(backbone, "tokenizer_config.json").get("pad_token", "</s>")
    # It was trained on texts in lower case that are padded to the full length, and attends to the padding.
    tokenizer.enable_truncation(tower.length)
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=tower.length)
    encoded = tokenizer.encode_batch([f"a photo of {name}.".lower() for name in names])
    return np.concatenate(
        [tower(np.array([one.ids for one in batch])) for batch in batched(encoded, _AT_ONCE)]
    )


class _Tower:
    def __init__(self, weights: dict[str, np.ndarray], heads: int) -> None:
        self._weights = weights
        self._heads = heads
        self._blocks = sum(name.endswith("mlp.fc1.bias") for name in weights)
        self.length = len(weights["embeddings.position_embedding.weight"])

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        x = self._weights["embeddings.token_embedding.weight"][ids]
        x += self._weights["embeddings.position_embedding.weight"]
        for block in (f"encoder.layers.{number}" for number in range(self._blocks)):
            x += self._attention(f"{block}.self_attn", self._norm(f"{block}.layer_norm1", x))
            y = self._dense(f"{block}.mlp.fc1", self._norm(f"{block}.layer_norm2", x))
            # GELU, by its approximation with tanh.
            y *= (1 + np.tanh(0.7978846 * y * (1 + 0.044715 * y * y))) / 2
            x += self._dense(f"{block}.mlp.fc2", y)
        return self._dense("head", self._norm("final_layer_norm", x[:, -1]))

    def _attention(self, name: str, x: np.ndarray) -> np.ndarray:
        query, key, value = (
            self._dense(f"{name}.{part}_proj", x).reshape(*x.shape[:2], self._heads, -1).swapaxes(1, 2)
            for part in "qkv"
        )
        shares = special.softmax(query @ key.swapaxes(2, 3) * query.shape[-1] ** -0.5, axis=-1)
        return self._dense(f"{name}.out_proj", (shares @ value).swapaxes(1, 2).reshape(x.shape))

    def _dense(self, name: str, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return rows.reshape(*x.shape[:-1], -1)

    def _norm(self, name: str, x: np.ndarray) -> np.ndarray:
        normal = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6)
        return normal * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
