from kfp.dsl import Model, Output

from regraft.components._step import step


@step
def strip_head(
    checkpoint: str, backbone: Output[Model], checkpoint_fingerprint: str = "", code: str = ""
) -> None:
    """Writes a Hugging Face model or folder without its heads, and lists what it dropped."""
    from regraft import progress
    from regraft.checkpoints import strip

    with progress.step("strip_head"):
        stripped = strip.strip_head(checkpoint, backbone.path, checkpoint_fingerprint)
        backbone.metadata.update(source=stripped.source, kept=stripped.kept, dropped=stripped.dropped[:100])
