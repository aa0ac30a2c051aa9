from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def fine_tune(
    records: Input[Dataset],
    model: Output[Model],
    start: Input[Model] = None,
    scratch_model: str = "resnet18",
    work: str = "",
    preset: str = "default",
    image_size: int = 0,
    epochs: int = 0,
    batch_size: int = 0,
    learning_rate: float = 0.0,
    accumulation_steps: int = 1,
    warmup_proportion: float = 0.1,
    weight_decay: float = -1.0,
    patience: int = 0,
    trainable_blocks: int = 0,
    augmentation: str = "",
    class_weights: bool = False,
    n_best_size: int = 0,
    max_answer_length: int = 0,
    null_score_diff_threshold: str = "",
    seed: int = 0,
    code: str = "",
) -> None:
    """Trains from a model or a backbone; with neither, trains `scratch_model` from scratch."""
    from regraft.settings import TrainingOptions
    from regraft.steps._context import local, place, step
    from regraft.training.protocol import Start

    with step("fine_tune"):
        from regraft.steps.fine_tune import fine_tune as train
        from regraft.training.devices import refuse_missing_gpus

        refuse_missing_gpus()
        options = TrainingOptions.from_parameters(
            preset=preset,
            image_size=image_size,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            patience=patience,
            trainable_blocks=trainable_blocks,
            augmentation=augmentation,
            class_weights=class_weights,
            accumulation_steps=accumulation_steps,
            warmup_proportion=warmup_proportion,
            n_best_size=n_best_size,
            max_answer_length=max_answer_length,
            null_score_diff_threshold=null_score_diff_threshold,
            seed=seed,
        )
        train(local(records), Start(local(start), scratch_model), place(model), options, work)
