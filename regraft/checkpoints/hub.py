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
    import httpx2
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
        httpx2.HTTPError,
    ) as error:
        raise _explained(name, error) from error


def _explained(name: str, error: Exception) -> RegraftError:
    """Goes by the first cause too, since the client reports most failures as a file that is not cached."""
    import httpx2
    from huggingface_hub import errors

    causes = error, error.__cause__
    status = next((one.response.status_code for one in causes if isinstance(one, errors.HfHubHTTPError)), 0)
    copy = "give --model a downloaded copy"
    if any(isinstance(one, errors.GatedRepoError) for one in causes):
        return RegraftError(
            f"The model {name} is gated.\nAccept its terms on its page of the Hugging Face Hub, and set "
            "HF_TOKEN to a token of that account."
        )
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return RegraftError(
            f"The model {name} is neither a folder here nor a model that the Hugging Face Hub serves.\n"
            "Check the spelling. For a private or gated model, set HF_TOKEN."
        )
    if status == 429:
        cause = "is limiting this address's requests", "Wait a few minutes, set HF_TOKEN for a higher limit"
    elif status == 402:
        cause = "says that this account has used up its downloads", "Check its plan, set another HF_TOKEN"
    elif status >= 500:
        cause = f"answers with status {status}", "Try again later"
    elif status == 407 or any(isinstance(one, httpx2.ProxyError) for one in causes):
        cause = "is refused by your proxy", "Check HTTPS_PROXY"
    else:
        cause = "cannot be reached", "Connect to the network"
    return HubUnreachableError(
        f"The model {name} is not a folder here, and the Hugging Face Hub {cause[0]}.\n{cause[1]}, or {copy}."
    )
