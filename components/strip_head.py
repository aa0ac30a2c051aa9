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
    vocab_file: str = "",
    bert_config_file: str = "",
    do_lower_case: str = "",
    task: str = "images",
    checkpoint_fingerprint: str = "",
    code: str = "",
) -> None:
    """Writes any checkpoint without its heads and training state, and lists what it dropped."""
    from regraft import progress
    from regraft.checkpoints import strip
    from regraft.settings import CheckpointOptions
    from regraft.steps._context import place, step
    from regraft.tasks import task_named

    with step("strip_head"):
        options = CheckpointOptions.from_parameters(
            drop=drop,
            keep=keep,
            ema=ema,
            architecture=architecture,
            input_scaling=input_scaling,
            vocab_file=vocab_file,
            bert_config_file=bert_config_file,
            do_lower_case=do_lower_case,
        )
        stripped = strip.strip_head(
            checkpoint, place(backbone), options, checkpoint_fingerprint, task_named(task).OWN_HEAD
        )
        progress.note(stripped.summary())
        backbone.metadata.update(
            stripped.model_dump(include={"source", "checkpoint", "architecture", "kept"})
        )
        backbone.metadata["dropped"] = stripped.dropped[:100]
