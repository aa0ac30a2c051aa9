"""Settings that choose the task and the checkpoint, and what to strip from it."""

from typing import TYPE_CHECKING, Literal

from regraft.settings.base import Options, PathText, Patterns, Trait, setting
from regraft.tasks import TASKS

Mode = Literal["fine-tune", "features", "scratch"]
if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(TASKS)]


class ModelOptions(Options):
    model: PathText | None = setting(
        None,
        "A checkpoint, a registry, or a Hugging Face or keras.applications name. Default: the task's.",
        Trait.COMMON,
        Trait.PATH,
    )
    mode: Mode = setting(
        "fine-tune",
        "features: leave the backbone frozen. scratch: no checkpoint.",
        Trait.COMMON,
        Trait.RUNNER,
    )
    task: TaskName | None = setting(
        None, "What to train. Default: told from DATA.", Trait.COMMON, Trait.RUNNER
    )


class StripOptions(Options):
    HEADING = "Checkpoint"

    drop: Patterns | None = setting(None, "Also drop the tensors of this scope or glob.", Trait.REPEATED)
    keep: Patterns | None = setting(None, "Keep these, though they look like a head.", Trait.REPEATED)
    ema: bool = setting(True, "Use averaged (EMA) weights where there are any.")
