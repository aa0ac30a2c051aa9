from kfp.dsl import Model, Output

from regraft.components._step import step


@step
def strip_head(
    checkpoint: str,
    backbone: Output[Model],
    drop: str = "",
    keep: str = "",
    ema: bool = True,
    architecture: str = "",
    input_scaling: str = "",
    checkpoint_fingerprint: str = "",
    code: str = "",
) -> None:
    """Writes any checkpoint without its heads and training state, and lists what it dropped."""
    from regraft import progress
    from regraft.checkpoints import strip
    from regraft.settings import CheckpointOptions

    with progress.step("strip_head"):
        options = CheckpointOptions.from_parameters(
            drop=drop, keep=keep, ema=ema, architecture=architecture, input_scaling=input_scaling
        )
        stripped = strip.strip_head(checkpoint, backbone.path, options, checkpoint_fingerprint)
        progress.note(stripped.summary())
        backbone.metadata.update(
            stripped.model_dump(include={"source", "checkpoint", "architecture", "kept"})
        )
        backbone.metadata["dropped"] = stripped.dropped[:100]
