"""Downloads from the Hugging Face Hub."""

import os
import re
import warnings
from typing import Any

from regraft import clock
from regraft.errors import RegraftError

NAME = re.compile(r"(?:hf://|https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+(?:/[\w.-]+)*))?/?")

# The Hub's client says this in a notebook, of progress bars that nobody has asked for.
warnings.filterwarnings("ignore", "IProgress not found")


class HubUnreachableError(RegraftError):
    """The Hub did not answer, and the model is not in the local cache."""


def download(name: str, revision: str | None, patterns: list[str]) -> str:
    """Downloads the files that match the patterns. Returns their folder, which is named after the commit."""
    return str(_snapshot(name, revision, patterns, dry_run=False))


def size_of(name: str, revision: str | None, patterns: list[str]) -> int:
    """Returns the bytes of the files that match the patterns, and downloads none."""
    return sum(file.file_size for file in _snapshot(name, revision, patterns, dry_run=True))


def _snapshot(name: str, revision: str | None, patterns: list[str], dry_run: bool) -> Any:
    from huggingface_hub import constants, errors, snapshot_download

    # A program may have imported the client before Regraft set the variable.
    constants.HF_HUB_DISABLE_TELEMETRY |= os.environ.get("HF_HUB_DISABLE_TELEMETRY") == "1"
    try:
        with clock.downloading():
            return snapshot_download(name, revision=revision, allow_patterns=patterns, dry_run=dry_run)
    except (
        errors.LocalEntryNotFoundError,
        errors.DryRunError,
        errors.HfHubHTTPError,
        errors.HFValidationError,
    ) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        refused = getattr(response, "status_code", 0) in (401, 403, 404)
        if refused or isinstance(error, errors.HFValidationError):
            raise RegraftError(
                f"The model {name} is neither a folder here nor a model that the Hugging Face Hub serves.\n"
                "Check the spelling. For a private or gated model, set HF_TOKEN."
            ) from error
        raise HubUnreachableError(
            f"The model {name} is not a folder here, and the Hugging Face Hub cannot be reached.\n"
            "Connect to the network, or give --model a downloaded copy."
        ) from error
