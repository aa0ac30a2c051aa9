"""From what the user typed to a checkpoint's files: a local folder, or a model on the Hugging Face Hub."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from regraft import fingerprints, storage
from regraft.errors import RegraftError

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"

_HUB_NAME = re.compile(r"(?:hf://|https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?/?")
_PICKLES = (".bin", ".pt", ".pth", ".pkl")


@dataclass(frozen=True)
class Checkpoint:
    """`reference` finds these same files again: a folder, or a Hub name with its commit."""

    reference: str
    folder: str
    weights: list[str]
    fingerprint: str


def locate(typed: str) -> Checkpoint:
    """Finds a checkpoint, downloading it if need be. A path on disk wins over a Hub name."""
    if (hub := _HUB_NAME.fullmatch(typed)) and not os.path.exists(typed):
        folder = _download(hub[1], hub[2])
        commit = os.path.basename(folder)
        return Checkpoint(f"{hub[1]}@{commit}", folder, _weight_files(folder, typed), commit)
    path = storage.resolve(typed)
    if not os.path.exists(path):
        raise RegraftError(
            f"The model {typed} was not found (looked for {path}).\n"
            "Give --model a checkpoint's folder, or a Hugging Face name like facebook/dinov2-small."
        )
    if os.path.isfile(path) and os.path.basename(path) not in (CONFIG, WEIGHTS, _INDEX):
        raise _no_weights(typed, [path])
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    weights = _weight_files(folder, typed)
    files = [*weights, *filter(os.path.exists, (f"{folder}/{CONFIG}", f"{folder}/{PREPROCESSOR}"))]
    return Checkpoint(folder, folder, weights, fingerprints.of_values(*map(fingerprints.of_file, files)))


def read_json(folder: str, name: str) -> dict[str, Any]:
    """One of a checkpoint's JSON files, or {} if it has none."""
    try:
        content = json.loads(storage.read_bytes(f"{folder}/{name}"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise RegraftError(f"{folder}/{name} is not valid JSON: {error}. Download it again.") from None
    if not isinstance(content, dict):
        raise RegraftError(f"{folder}/{name} is not a JSON object. Download it again.")
    return content


class HubUnreachableError(RegraftError):
    """The Hub did not answer, and the model is not in the local cache."""


def _download(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, snapshot_download

    wanted = [CONFIG, PREPROCESSOR, _INDEX, WEIGHTS, "model-*.safetensors"]
    try:
        return str(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError) as error:
        refusal = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.HFValidationError) or getattr(refusal, "status_code", 0) in (
            401,
            403,
            404,
        ):
            raise RegraftError(
                f"The model {name} is neither a folder here nor a model that the Hugging Face Hub serves.\n"
                "Check the spelling. For a private or gated model, set HF_TOKEN."
            ) from error
        raise HubUnreachableError(
            f"The model {name} is not a folder here, and the Hugging Face Hub cannot be reached.\n"
            "Connect to the network, or give --model a downloaded copy."
        ) from error


def _weight_files(folder: str, typed: str) -> list[str]:
    names = sorted(set(read_json(folder, _INDEX).get("weight_map", {}).values())) or [WEIGHTS]
    files = [f"{folder}/{os.path.basename(name)}" for name in names]
    if files == [f"{folder}/{WEIGHTS}"] and not os.path.isfile(files[0]):
        raise _no_weights(typed, os.listdir(folder))
    for file in [*files, f"{folder}/{CONFIG}"]:
        if not os.path.isfile(file):
            raise RegraftError(f"The model {typed} lacks {os.path.basename(file)}. Copy its whole folder.")
    return files


def _no_weights(typed: str, found: list[str]) -> RegraftError:
    if any(name.endswith(_PICKLES) for name in found):
        return RegraftError(
            f"The weights of {typed} are a pickle, which can run code when loaded.\n"
            "Load them in PyTorch and write safetensors with save_pretrained()."
        )
    return RegraftError(
        f"{typed} is not a checkpoint that Regraft can read.\n"
        f"Give --model a folder that holds {CONFIG} and {WEIGHTS}."
    )
