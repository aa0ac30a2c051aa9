from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def fine_tune(
    records: Input[Dataset],
    model: Output[Model],
    start: Input[Model] = None,
    scratch_model: str = "resnet18",
    work: str = "",
    code: str = "",
    features: Input[Dataset] = None,
    backbone: Input[Model] = None,
    registry: str = "",
    # From the settings, by `make components`:
    accumulation_steps: int = 1,
    augmentation: str = "",
    batch_size: int = 0,
    class_precision: str = "",
    class_weights: bool = False,
    epochs: int = 0,
    image_size: int = 0,
    learning_rate: float = 0.0,
    max_answer_length: int = 0,
    max_latency_ms: float = 0.0,
    max_size_mb: float = 0.0,
    measure: str = "",
    n_best_size: int = 0,
    null_score_diff_threshold: str = "",
    patience: int = 0,
    precision: str = "mixed",
    preset: str = "default",
    search: str = "",
    seed: int = 0,
    target_precision: float = 0.0,
    time_limit: str = "",
    trainable_blocks: int = 0,
    warmup_proportion: float = 0.1,
    weight_decay: float = -1.0,
) -> None:
    """Trains a model, and keeps the epoch that is best on validation data.

    Args:
        records: The output of `preprocess`.
        start: A model or a backbone to start from.
        scratch_model: Without `start`: the architecture to train from scratch.
        work: The pipeline's work folder. Without it, there is no resuming and no TensorBoard log.
        registry: If one is given, a time limit leaves room for its gate.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        features: Those that the head of `start` was fitted on. A search needs them. If the records are
            marked for it, a head is cross-validated and fitted on every example, unless clearly beaten.
        backbone: The output of `strip_head`, for those heads.
        accumulation_steps: Accumulate gradients over this many parts of each batch, to save memory.
        augmentation: How training images are augmented. One of: tokens, patches, strong, crop-flip, crop,
            none.
        batch_size: Examples per step, over all devices.
        class_precision: A target of its own for one class's answers, like fraud=0.99.
        class_weights: Weigh each class equally, however rare.
        epochs: The most epochs to train for.
        image_size: Side of the network's input. Default: the weights' own.
        learning_rate: Peak learning rate.
        max_answer_length: The longest answer, in tokens. Default: 30.
        max_latency_ms: Choose a model that takes at most this for one input on one thread, in ONNX. It may be
            in int8.
        max_size_mb: Choose a model whose ONNX file has at most this size. It may be in int8.
        measure: Chooses the head and the epoch, and the gate judges by it: accuracy, balanced-accuracy or
            macro-f1; with several labels, macro-f1, micro-f1 or mean-average-precision. Default: the first;
            with --class-weights and one label, balanced-accuracy; for entities, micro-f1; for questions, f1.
        n_best_size: Answers to list. Default: 20.
        null_score_diff_threshold: Abstain above these odds. Default: tuned on validation data. Give it as
            text.
        patience: Stop early only after this many epochs without a gain.
        precision: On a GPU: compute in 16 bits where that is safe, or all in float32. One of: mixed, float32.
        preset: fast: smaller input, fewer epochs. One of: default, fast.
        search: What a run chooses by measuring: none, or some of model,mode,ngrams,size,view. A run's default
            is whatever no flag names.
        seed: Seeds initial weights, example order and augmentation.
        target_precision: Abstain where needed to be right this often, like 0.99.
        time_limit: End the whole run within this time, like 90s, 10m or 2h. Downloads and a cloud's queue are
            apart.
        trainable_blocks: Train only this many blocks, counted from the top.
        warmup_proportion: Share of the steps spent on warm-up.
        weight_decay: AdamW's weight decay, which skips biases and norms. -1 leaves it unset.

    Returns:
        model: A model folder.
    """
    inputs = dict(locals())
    from regraft.steps import fine_tune

    fine_tune.run(**inputs)
