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
    measure: str = "",
    target_precision: float = 0.0,
) -> None:
    """Trains a model, and keeps the epoch that is best on validation data.

    Args:
        records: The output of `preprocess`.
        start: A model or a backbone to start from.
        scratch_model: Without `start`: the architecture to train from scratch.
        work: The pipeline's work folder. Without it, there is no resuming and no TensorBoard log.
        preset: "default", or "fast" for a smaller input and fewer epochs.
        image_size: Side of the network's input. Default: the weights' own.
        epochs: The most epochs to train for.
        batch_size: Examples per step, over all devices.
        learning_rate: Peak learning rate.
        accumulation_steps: Accumulate gradients over this many parts of each batch, to save memory.
        warmup_proportion: Share of the steps spent on warm-up.
        weight_decay: AdamW's weight decay, which skips biases and norms. -1 leaves it unset.
        patience: Stop early after this many epochs without a gain.
        trainable_blocks: Train only this many blocks, counted from the top.
        augmentation: How training images are augmented.
        class_weights: Weigh each class equally, however rare.
        n_best_size: Answers to list. Default: 20.
        max_answer_length: The longest answer, in tokens. Default: 30.
        null_score_diff_threshold: Abstain above these odds, given as text. Default: tuned on validation data.
        seed: Seeds initial weights, example order and augmentation.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        measure: Chooses the epoch: "accuracy", "balanced-accuracy" or "macro-f1"; with several labels,
            "macro-f1", "micro-f1" or "mean-average-precision"; for questions, "f1".
        target_precision: Abstain where needed to be right this often, like 0.99.

    Returns:
        model: A model folder.
    """
    inputs = dict(locals())
    from regraft.steps import fine_tune

    fine_tune.run(**inputs)
