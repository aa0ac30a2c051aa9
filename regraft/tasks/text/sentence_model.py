"""Reads how a checkpoint of Sentence Transformers embeds a text, and refuses what Regraft cannot follow."""

import json
import os
import re
from typing import Any, Literal

import numpy as np

from regraft import storage
from regraft.backbones.text.tokenizer import CONFIG as TOKENIZER_CONFIG
from regraft.backbones.text.weights import Weights
from regraft.checkpoints import locate, safetensors_format
from regraft.errors import RegraftError
from regraft.storage.documents import Value

Pooling = Literal["mean", "cls"]
# A Normalize module, or the activation of a Dense one.
Layer = Literal["Normalize", "Identity", "Tanh", "ReLU", "GELU", "Sigmoid"]
# How the names of the layers' weights begin.
SCOPE = "sentence."

_POOLING_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_ACTIVATION = re.compile(r"torch\.nn\.(?:\w+\.)*(Identity|Tanh|ReLU|GELU|Sigmoid)")
# The only values of these settings that Regraft can follow. They are also the defaults.
_ENCODER_SETTINGS = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}
_UNSET = (
    *("truncate_dim", "processing_kwargs", "tokenizer_name_or_path", "query_length", "document_length"),
    *("model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs"),
)
_DENSE_SETTINGS = {
    "use_residual": False,
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}
# E5's authors ask for this prompt wherever embeddings serve as features, but say so only in its model card.
_E5_PROMPT = "query: "
_E5 = re.compile(
    r"(?:^|/|--)(?:multilingual-)?e5-(?:small|base|large)(?:-v2|-unsupervised)?"
    r"(?:@[\w./-]+|/snapshots/\w+)?(?:/model\.safetensors|/)?$"
)


class SentenceModel(Value):
    """What a checkpoint does besides encoding and pooling.

    Attributes:
        prompt: What it puts before each text.
        max_seq_length: How many tokens it reads, if it says.
        layers: What follows the pooling.
    """

    prompt: str = ""
    max_seq_length: int | None = None
    layers: tuple[Layer, ...] = ()


def read_pooling(folder: str, name: str) -> Pooling | None:
    """Returns how the checkpoint pools, if it says."""
    if not (stored := locate.read_json(folder, locate.POOLING)):
        return None
    flagged = [_POOLING_MODES.get(key, key) for key, on in stored.items() if "_mode_" in key and on]
    modes = stored.get("pooling_mode") or flagged or "mean"
    if modes in ("mean", ["mean"]):
        return "mean"
    if modes in ("cls", ["cls"]):
        return "cls"
    raise RegraftError(
        f"{name} pools by {modes if isinstance(modes, str) else ' and '.join(map(str, modes))}, and Regraft "
        f"by the mean or the first token.\nUse another model, or a copy without {locate.MODULES} and "
        f"{locate.POOLING}."
    )


def read(folder: str, name: str, width: int, lowers_case: bool) -> tuple[SentenceModel, Weights]:
    """Returns the description and the layers' weights. Both are empty for any other kind of checkpoint.

    Args:
        folder: A local folder.
        name: The model's name or path, as the user gave it.
        width: That of the encoder.
        lowers_case: Whether the tokenizer lowers the case.
    """
    if not (modules := _read_modules(folder, name)):
        return SentenceModel(), {}
    settings = dict[str, Any]()
    for file in locate.SENTENCE_CONFIGS:
        settings |= locate.read_json(folder, file)
    _refuse_other_settings(settings, _ENCODER_SETTINGS, name)
    if key := next((key for key in _UNSET if settings.get(key)), None):
        raise _cannot_follow(name, f"it sets {key}")
    if settings.get("do_lower_case") and not lowers_case:
        raise _cannot_follow(name, "it lowers the case before a cased tokenizer")
    tokenizer = locate.read_json(folder, TOKENIZER_CONFIG)
    _refuse_other_settings(tokenizer, {"truncation_side": "right"}, name)
    if not (pooling := locate.read_json(folder, locate.POOLING)):
        raise RegraftError(f"The model {name} lacks {locate.POOLING}. Copy its whole folder.")
    prompt = _prompt(settings, name)
    if prompt and not pooling.get("include_prompt", True):
        raise _cannot_follow(name, "it leaves its prompt out of the pooling")
    layers, weights = _read_layers(folder, name, modules, width)
    length = settings.get("max_seq_length") or tokenizer.get("model_max_length")
    max_seq_length = int(length) if isinstance(length, int | float) else None
    return SentenceModel(prompt=prompt, max_seq_length=max_seq_length, layers=tuple(layers)), weights


def _cannot_follow(name: str, cause: str) -> RegraftError:
    return RegraftError(
        f"Regraft cannot compute the embeddings of {name}: {cause}.\n"
        f"Use another model, or for its encoder alone a copy without {locate.MODULES}."
    )


def _refuse_other_settings(settings: dict[str, Any], followed: dict[str, Any], name: str) -> None:
    for key, value in followed.items():
        if settings.get(key) not in (None, value):
            raise _cannot_follow(name, f"it sets {key} to {json.dumps(settings[key])}")


def _read_modules(folder: str, name: str) -> list[tuple[str, str]]:
    """Returns the class and the folder of the pooling and of each later module."""
    try:
        listed = json.loads(storage.read_bytes(f"{folder}/{locate.MODULES}"))
        classes = [re.sub(r"^sentence_transformers\.(\w+\.)*", "", module["type"]) for module in listed]
        paths = [str(module["path"]) for module in listed]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError):
        raise RegraftError(f"{name}/{locate.MODULES} is no list of modules. Download it again.") from None
    if classes == ["Transformer"]:  # a cross-encoder, which has no embeddings
        return []
    if classes[:2] != ["Transformer", "Pooling"] or set(classes[2:]) - {"Dense", "Normalize", "Dropout"}:
        known = "Transformer, Pooling, and then Dense, Normalize or Dropout"
        raise _cannot_follow(name, f"its modules are {', '.join(classes)}, and Regraft has {known}")
    return list(zip(classes, paths, strict=True))[1:]


def _prompt(settings: dict[str, Any], name: str) -> str:
    """Returns the default prompt, or else the one that is meant for classifying."""
    prompts = settings.get("prompts") or {}
    if default := settings.get("default_prompt_name"):
        if default not in prompts:
            raise _cannot_follow(name, f'its default prompt, "{default}", is not among its prompts')
        return str(prompts[default] or "")
    by_use = {use.lower(): prompt for use, prompt in prompts.items()}
    is_e5 = by_use.get("query") == _E5_PROMPT or _E5.search(name)
    return str(by_use.get("classification") or (_E5_PROMPT if is_e5 else ""))


def _read_layers(
    folder: str, name: str, modules: list[tuple[str, str]], width: int
) -> tuple[list[Any], Weights]:
    layers = list[str]()
    weights: Weights = {}
    for kind, path in modules:
        if kind == "Normalize":
            layers.append(kind)
        elif kind == "Dense":
            activation, kernel, bias = _read_dense(folder, name, path, width)
            weights |= {f"{SCOPE}{len(layers)}.weight": kernel, f"{SCOPE}{len(layers)}.bias": bias}
            layers.append(activation)
            width = len(kernel)
    # Features are layer-normalised, which undoes any scaling at the end.
    while layers[-1:] == ["Normalize"]:
        layers.pop()
    return layers, weights


def _read_dense(folder: str, name: str, path: str, width: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Returns a Dense module's activation, kernel and bias."""
    if path not in locate.DENSE_FOLDERS:
        raise _cannot_follow(name, f"it has a Dense module in {path}, beyond {locate.DENSE_FOLDERS[-1]}")
    for file in (locate.CONFIG, locate.WEIGHTS):
        if not os.path.isfile(f"{folder}/{path}/{file}"):
            raise RegraftError(
                f"The model {name} lacks {path}/{file}, and pickles are refused.\n"
                "Load it in Sentence Transformers, write it with save(), and name that folder."
            )
    config = locate.read_json(folder, f"{path}/{locate.CONFIG}")
    _refuse_other_settings(config, _DENSE_SETTINGS, name)
    stated = str(config.get("activation_function", "torch.nn.Tanh"))
    if not (activation := _ACTIVATION.fullmatch(stated)):
        raise _cannot_follow(name, f"{path} has the activation {stated}")
    tensors = safetensors_format.read_tensors([f"{folder}/{path}/{locate.WEIGHTS}"])
    units = config.get("out_features")
    shapes = {"linear.weight": (units, width)} | (
        {"linear.bias": (units,)} if config.get("bias", True) else {}
    )
    if {key: tensor.shape for key, tensor in tensors.items()} != shapes:
        raise RegraftError(f"The weights in {name}/{path} do not fit its configuration. Download it again.")
    kernel = tensors["linear.weight"].astype(np.float32)
    return activation[1], kernel, tensors.get("linear.bias", np.zeros(len(kernel))).astype(np.float32)
