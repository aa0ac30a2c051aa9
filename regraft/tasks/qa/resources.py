"""What each step of a run on questions takes, with a network the size of the default."""

import functools

from regraft.settings.steps import Step
from regraft.tasks import packed_resources as shared
from regraft.tasks.base import DataSize, Need
from regraft.tasks.packed_resources import GB, portable_list, side_files, size_of
from regraft.tasks.qa.settings import QuestionSettings

__all__ = ["needs", "portable_list", "relative_work", "side_files", "size_of"]

_CORE_SECONDS_PER_TOKEN = 0.0029
# The optimizer's state and a batch's activations.
_TRAINING_MEMORY = 5 * GB
# A record has a passage's text, and its tokens with their segments.
_BYTES_PER_TOKEN = shared.BYTES_PER_TOKEN + 3
# Training holds every window's ids.
_MEMORY_PER_TOKEN = 7

relative_work = functools.partial(shared.relative_work, _CORE_SECONDS_PER_TOKEN)


def needs(data: DataSize, settings: QuestionSettings, in_bucket: bool) -> dict[Step, Need]:
    train, _, test = (share * data.bytes / _BYTES_PER_TOKEN for share in shared.shares_of(settings))
    cost = shared.EncoderCost(_CORE_SECONDS_PER_TOKEN, _TRAINING_MEMORY + train * _MEMORY_PER_TOKEN)
    return {
        "preprocess": shared.to_preprocess(data),
        "fine_tune": cost.to_train(train * settings.epochs_or_default),
        "evaluate": cost.to_run(test),
    }
