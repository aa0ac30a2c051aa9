"""What each step of a text run takes, with a network the size of the default."""

import functools

from regraft.classification import limits
from regraft.settings.steps import Step
from regraft.tasks import packed_resources as shared
from regraft.tasks.base import DataSize, Need
from regraft.tasks.packed_resources import GB, portable_list, side_files, size_of
from regraft.tasks.text.recipe import epochs_for
from regraft.tasks.text.settings import DEFAULT_LENGTH, DEFAULT_MAX_TOKENS, TextSettings

__all__ = ["needs", "portable_list", "relative_work", "side_files", "size_of"]

_CORE_SECONDS_PER_TOKEN = 0.00035
# For a full batch of whole windows.
_ACTIVATIONS = 4 * GB
_VECTOR_BYTES = 4 * 384
_SECONDS_PER_VECTOR = 0.0004

relative_work = functools.partial(shared.relative_work, _CORE_SECONDS_PER_TOKEN)


def needs(data: DataSize, settings: TextSettings, in_bucket: bool) -> dict[Step, Need]:
    train, _, test = (share * data.rows for share in shared.shares_of(settings))
    length = min(
        data.bytes / max(data.rows, 1) / shared.BYTES_PER_TOKEN + 2, settings.max_tokens or DEFAULT_MAX_TOKENS
    )
    windows = length / (settings.max_seq_length or DEFAULT_LENGTH)
    cost = shared.EncoderCost(_CORE_SECONDS_PER_TOKEN, 0.5 * GB + _ACTIVATIONS * min(windows, 1))
    audited = min(data.rows, limits.MAX_AUDITED_EXAMPLES)
    fitted = min(train, limits.MAX_FITTED_EXAMPLES)
    steps: dict[Step, Need] = {
        "preprocess": shared.to_preprocess(data),
        "extract_features": cost.to_run(
            data.rows * length, 0 if in_bucket else 3 * data.rows * _VECTOR_BYTES
        ),
        "audit_data": Need(
            0.4 * GB + 300 * audited, audited * _VECTOR_BYTES, audited * _SECONDS_PER_VECTOR, 0
        ),
        "fit_classifier": Need(1.7 * GB, 2 * fitted * _VECTOR_BYTES, 0, 4 * fitted * _SECONDS_PER_VECTOR),
    }
    if settings.mode != "features":
        epochs = epochs_for(settings, max(round(train), 1), False, max(windows, 1))
        steps["fine_tune"] = cost.to_train(train * length * epochs)
    steps["evaluate"] = cost.to_run(0 if settings.mode == "features" else test * length)
    return steps
