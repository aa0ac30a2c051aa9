"""Resolves a path or a model's name to one checkpoint's files, without importing TensorFlow."""

import dataclasses
import importlib.metadata
import itertools
import json
import os
import re
from typing import Any

from regraft import registry, storage
from regraft.checkpoints import applications, file_types, hub
from regraft.checkpoints.types import Checkpoint, ConfigCheck
from regraft.errors import RegraftError, join_first
from regraft.model_card import REFUSED_MODEL, Lineage, ModelCard
from regraft.storage import archives, cache, fingerprints, long_lists

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
# From Transformers 5 on, this holds the same under "image_processor", if the model has a processor.
PROCESSOR = "processor_config.json"
WEIGHTS = "model.safetensors"
STATE = "checkpoint"
# Of Sentence Transformers.
MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
DENSE_FOLDERS = tuple(f"{number}_Dense" for number in range(2, 7))
SENTENCE_CONFIGS = (
    *(f"sentence_{family}_config.json" for family in ("xlm-roberta", "distilbert", "roberta", "bert")),
    "config_sentence_transformers.json",
)
SENTENCE_LAYERS = "sentence_layers.safetensors"  # its Dense modules, in a model folder
# What a model needs beside its weights. These go with it into the stripped folder.
SIDE_FILES = (
    *(CONFIG, PREPROCESSOR, PROCESSOR, "bert_config.json", "albert_config.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model"),
    *("added_tokens.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *(MODULES, POOLING, *SENTENCE_CONFIGS, SENTENCE_LAYERS),
    *(f"{folder}/{name}" for folder in DENSE_FOLDERS for name in (CONFIG, WEIGHTS)),
    Lineage.FILE,
)
_INDEX = "model.safetensors.index.json"
_HUB_CONFIGS = [CONFIG, PREPROCESSOR, PROCESSOR, "bert_config.json"]
_HUB_WEIGHTS = [WEIGHTS, "model-*.safetensors"]
# Naming one of these means the folder that holds it.
_FOLDER_FILES = (STATE, ModelCard.FILE, "saved_model.pb", _INDEX, *SIDE_FILES)
_BUNDLE_PART = re.compile(r"(.+)\.(?:index|meta|data-\d+-of-(\d+))")
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})\.safetensors")
_WEIGHT_SUFFIXES = (".ckpt", ".h5", ".hdf5", ".keras", ".safetensors", ".gz", ".tgz", ".zip", ".pth", ".pt")
_FORMATS = {"table": "tensorflow", "hdf5": "keras", "keras": "keras", "safetensors": "safetensors"}
_MAX_FILES = 10_000


def locate(model: str, check_config: ConfigCheck | None = None) -> Checkpoint:
    """Finds a checkpoint, downloading or unpacking it if need be. A path on disk wins over a name.

    `check_config` may refuse a Hub model before its weights are downloaded.
    """
    model = registry.current_model(model) or model
    path = "" if model.startswith(("hf://", "https://huggingface.co/")) else storage.resolve(model)
    local = _fetch(path) if storage.is_remote(path) else path
    if os.path.exists(local) or (local and _bundle_parts(local)):
        checkpoint = files_at(local, model)
        folder = folder_of(checkpoint)
        others = (f"{folder}/{name}" for name in side_files(folder, os.path.basename(checkpoint.path)))
        fingerprint = fingerprints.of_files([*checkpoint.files, *filter(os.path.isfile, others)])
        return dataclasses.replace(checkpoint, reference=path, fingerprint=fingerprint)
    if name := applications.named(model):
        fingerprint = fingerprints.of_values(name, importlib.metadata.version("keras"))
        return Checkpoint("keras", name, [], f"keras.applications.{name}", fingerprint)
    match = hub.NAME.fullmatch(model)
    if match and not model.endswith(_WEIGHT_SUFFIXES):
        if check_config:
            folder = hub.download(match[1], match[2], _HUB_CONFIGS)
            if os.path.isfile(f"{folder}/{CONFIG}"):
                check_config(folder, model)
        folder = hub.download(match[1], match[2], [*SIDE_FILES, _INDEX, *_HUB_WEIGHTS])
        if not (download := _transformers_folder(folder)):
            raise RegraftError(
                f"The model {model} has no safetensors weights on the Hub, and pickles are refused.\n"
                "Load it in PyTorch, write it with save_pretrained(), and name that folder."
            )
        commit = os.path.basename(folder)
        return dataclasses.replace(download, reference=f"{match[1]}@{commit}", fingerprint=commit)
    raise RegraftError(
        f"The model {model} was not found (looked for {path}).\n"
        "Name a checkpoint on disk, a Hugging Face model like facebook/dinov2-small, "
        "or one of keras.applications like InceptionV3."
    )


def outline(model: str) -> tuple[str, int]:
    """Returns a folder with a model's configuration, and its weights' bytes. The Hub's are not downloaded."""
    if (match := hub.NAME.fullmatch(model)) and is_on_hub(model):
        size = hub.size_of(match[1], match[2], _HUB_WEIGHTS)
        return hub.download(match[1], match[2], _HUB_CONFIGS), size
    checkpoint = locate(model)
    return folder_of(checkpoint), sum(map(os.path.getsize, checkpoint.files))


def is_on_hub(model: str) -> bool:
    """Returns whether `locate` would ask the Hugging Face Hub for a model."""
    return bool(hub.NAME.fullmatch(model)) and not (model.endswith(_WEIGHT_SUFFIXES) or is_on_disk(model))


def is_on_disk(model: str) -> bool:
    path = "" if "://" in model.removeprefix("file://") else storage.resolve(model)
    return bool(path) and (os.path.exists(path) or bool(_bundle_parts(path)))


def lineage_shards(folder: str) -> list[str]:
    return [name for name in storage.names_in(folder) if long_lists.is_shard_of(Lineage.FILE, name)]


def side_files(folder: str, name: str) -> list[str]:
    """Lists the files in a folder that may belong with the checkpoint of this name."""
    configs = (f"{stem}.json" for stem in (os.path.splitext(name)[0], name.partition(".")[0]))
    usual = [*SIDE_FILES, _INDEX, ModelCard.FILE, "backbone.json", *configs]
    return list(dict.fromkeys([*usual, *lineage_shards(folder)]))


def _fetch(path: str) -> str:
    """Copies a remote checkpoint and the files beside it. Returns the local path, or "" if there is none."""
    if storage.is_web(path):
        return cache.local_file(path)
    if storage.is_folder(path):
        # A run's folder also holds its steps' outputs, which are not needed.
        return cache.local_folder(f"{path}/model" if ModelCard.is_in(f"{path}/model") else path)
    folder, name = os.path.split(path)
    prefix = part[1] if (part := _BUNDLE_PART.fullmatch(name)) else name
    names = storage.names_in(folder) if folder.count("/") > 1 else []
    files = [other for other in names if other == prefix or other.startswith(f"{prefix}.")]
    if not files:
        return ""
    if name in _FOLDER_FILES or _SHARD.fullmatch(name):
        return cache.local_folder(folder)
    wanted = files + side_files(folder, name)
    entries = [storage.stat(f"{folder}/{other}") for other in names if other in wanted]
    return f"{cache.local_folder(folder, [entry for entry in entries if entry])}/{name}"


def folder_of(checkpoint: Checkpoint) -> str:
    return checkpoint.path if os.path.isdir(checkpoint.path) else os.path.dirname(checkpoint.path)


def read_json(folder: str, name: str) -> dict[str, Any]:
    """Reads one of a checkpoint's JSON files. Returns {} if it has none."""
    try:
        content = json.loads(storage.read_bytes(f"{folder}/{name}"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise RegraftError(f"{folder}/{name} is not valid JSON: {error}. Download it again.") from None
    if not isinstance(content, dict):
        raise RegraftError(f"{folder}/{name} is not a JSON object. Download it again.")
    return content


def files_at(path: str, model: str = "", in_archive: bool = False) -> Checkpoint:
    """Finds the checkpoint at a local path, with no reference or fingerprint. `model` names it in errors."""
    folder, name = os.path.split(path)
    if os.path.isdir(path):
        return _find_in_folder(path, model, in_archive)
    if name in _FOLDER_FILES or name in _shards(folder):
        return _find_in_folder(folder, model, in_archive)
    if re.search(r"(_\d{5}\.weights\.h5|\.weights\.json)$", name):
        raise RegraftError(f"{model} is part of sharded Keras weights. Save the model as one .keras file.")
    prefix = part[1] if (part := _BUNDLE_PART.fullmatch(path)) else path
    if parts := _bundle_parts(prefix):
        return _bundle(prefix, parts)
    if not os.path.isfile(prefix):
        raise RegraftError(f"{model} is only a graph: its weights are missing. Copy all of {prefix}*.")
    file_types.refuse_unusable(prefix)
    kind = file_types.kind_of(prefix)
    if kind == "archive" and not in_archive:
        return _find_in_folder(archives.unpack(prefix), model, in_archive=True)
    if kind not in _FORMATS:
        raise RegraftError(
            f"{model} is not a checkpoint that Regraft can read, or it is cut short.\n"
            "Name a whole TensorFlow checkpoint, Keras file or safetensors model."
        )
    return Checkpoint(_FORMATS[kind], prefix, [prefix])


def _bundle_parts(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    matches = (_BUNDLE_PART.fullmatch(other) for other in sorted(names) if not other.endswith(".meta"))
    return [f"{folder}/{match[0]}" for match in matches if match and match[1] == name]


def _bundle(prefix: str, parts: list[str]) -> Checkpoint:
    """Checks a V2 checkpoint: an index, and data files whose names say how many there are."""
    shards = max((int(part.rpartition("-")[2]) for part in parts if not part.endswith(".index")), default=1)
    files = [f"{prefix}.index", *(f"{prefix}.data-{n:05}-of-{shards:05}" for n in range(min(shards, 9999)))]
    if missing := [os.path.basename(file) for file in files if not os.path.isfile(file)]:
        raise RegraftError(f"The checkpoint {prefix} lacks {join_first(missing)}. Copy all of its files.")
    for file in files:
        if file_types.kind_of(file) == "lfs":
            file_types.refuse_unusable(file)
    return Checkpoint("tensorflow", prefix, files)


def _shards(folder: str) -> list[str]:
    """Lists the files of a sharded safetensors model, by its index or else by their own numbers."""
    names = {os.path.basename(name) for name in read_json(folder, _INDEX).get("weight_map", {}).values()}
    parts = filter(None, map(_SHARD.fullmatch, [] if names else os.listdir(folder)))
    if len(sets := {part.groups() for part in parts}) == 1:
        ((stem, count),) = sets
        names = {f"{stem}-{n:05}-of-{count}.safetensors" for n in range(1, int(count) + 1)}
    return sorted(names)


def _transformers_folder(folder: str) -> Checkpoint | None:
    names = _shards(folder) or ([WEIGHTS] if os.path.isfile(f"{folder}/{WEIGHTS}") else [])
    for name in names:
        if not os.path.isfile(f"{folder}/{name}"):
            raise RegraftError(f"The model {folder} lacks {name}. Copy its whole folder.")
        file_types.refuse_unusable(f"{folder}/{name}")
    return Checkpoint("safetensors", folder, [f"{folder}/{name}" for name in names]) if names else None


def _find_in_folder(folder: str, model: str, in_archive: bool) -> Checkpoint:
    """Finds the one checkpoint nearest to the top of a folder."""
    for model_dir in (f"{folder}/model", folder):  # a run's output, and its model
        if ModelCard.is_in(model_dir) and os.path.isfile(f"{model_dir}/model.keras"):
            return files_at(f"{model_dir}/model.keras", model)
        if ModelCard.is_in(model_dir) and (checkpoint := _transformers_folder(model_dir)):
            return checkpoint
    if ModelCard.is_in(f"{folder}/{REFUSED_MODEL}"):
        raise RegraftError(
            f"{model} holds only a model that its registry refused: see its verdict.json.\n"
            f"To use that all the same, name {model}/{REFUSED_MODEL}."
        )
    names = [entry.name for entry in itertools.islice(storage.walk(folder), _MAX_FILES + 1)]
    if len(names) > _MAX_FILES:
        raise RegraftError(f"{model} holds over {_MAX_FILES:,} files. Name the checkpoint itself.")
    kinds = {}
    for name in names:
        if "/." not in f"/{name}" and not name.endswith(".meta") and os.path.isfile(f"{folder}/{name}"):
            part = _BUNDLE_PART.fullmatch(name)
            kind = file_types.kind_of(f"{folder}/{name}")
            # Other programs have .index files too.
            if part and (kind or part[2]):
                name = part[1]
                kind = "table"
            kinds[name] = kind
    # An archive or an unusable file is looked at only where there is nothing better.
    for wanted in (_FORMATS, ("archive",), file_types.UNUSABLE):
        if candidates := [name for name, kind in kinds.items() if kind in wanted]:
            break
    else:
        raise RegraftError(
            f"{model} holds no checkpoint that Regraft can read.\n"
            "Name a TensorFlow checkpoint, a Keras file or a safetensors model."
        )
    depth = min(name.count("/") for name in candidates)
    candidates = [name for name in candidates if name.count("/") == depth]
    parents = {os.path.dirname(f"{folder}/{name}") for name in candidates}
    if len(parents) == 1:
        (parent,) = parents
        if re.search(r"/0_(Transformer|\w*BERTa?)$", parent) and os.path.isfile(f"{parent}/../{MODULES}"):
            raise RegraftError(
                f"{model} keeps its encoder apart from its pooling, as early Sentence Transformers did.\n"
                "Load it in that library, write it with save(), and name that folder."
            )
        if checkpoint := _transformers_folder(parent):
            return checkpoint
        if chosen := _latest(parent, [os.path.basename(name) for name in candidates]):
            return files_at(f"{parent}/{chosen}", model, in_archive)
        if wanted is file_types.UNUSABLE:
            file_types.refuse_unusable(f"{folder}/{candidates[0]}")
    where = f"Name one of them in {folder}." if in_archive else "Name one of them."
    raise RegraftError(f"{model} holds several checkpoints: {join_first(candidates, 10)}.\n{where}")


def _latest(folder: str, names: list[str]) -> str:
    """Chooses the checkpoint that the state file names, or else the highest step of one series."""
    if os.path.isfile(f"{folder}/{STATE}"):
        state = storage.read_bytes(f"{folder}/{STATE}").decode(errors="replace")
        named = re.search(r'(?<!all_)model_checkpoint_path:\s*"(?:.*[/\\])?(.*)"', state)
        if named and named[1] in names:
            return named[1]
    steps = [re.fullmatch(r"(.*)-(\d+)(\.ckpt)?", name) for name in names]
    if all(steps) and len({step[1] for step in steps if step}) == 1:
        return max(filter(None, steps), key=lambda step: int(step[2]))[0]
    return names[0] if len(names) == 1 else ""
