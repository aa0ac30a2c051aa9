"""What each step of a run on entities takes, with a network the size of the default."""

import functools

from regraft.settings.steps import Step
from regraft.tasks import packed_resources as shared
from regraft.tasks.base import DataSize, Need
from regraft.tasks.entities.recipe import epochs_for
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.packed_resources import GB, portable_list, side_files, size_of

__all__ = ["needs", "portable_list", "relative_work", "side_files", "size_of"]

_CORE_SECONDS_PER_TOKEN = 0.0014
# The optimizer's state and a batch's activations.
_TRAINING_MEMORY = 2 * GB
# A file has a token's text, and its tag or its share of the spans.
_BYTES_PER_TOKEN = shared.BYTES_PER_TOKEN + 2
# Training holds every window's ids and tags.
_MEMORY_PER_TOKEN = 20

relative_work = functools.partial(shared.relative_work, _CORE_SECONDS_PER_TOKEN)


def needs(data: DataSize, settings: EntitySettings, in_bucket: bool) -> dict[Step, Need]:
    train, _, test = (share * data.bytes / _BYTES_PER_TOKEN for share in shared.shares_of(settings))
    cost = shared.EncoderCost(_CORE_SECONDS_PER_TOKEN, _TRAINING_MEMORY + train * _MEMORY_PER_TOKEN)
    return {
        "preprocess": shared.to_preprocess(data),
        "fine_tune": cost.to_train(train * epochs_for(settings, train, gpu=False)),
        "evaluate": cost.to_run(test),
    }
