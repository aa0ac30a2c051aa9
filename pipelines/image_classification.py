"""The image classification DAG."""

from typing import Any

from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Frame, as_pipeline
from regraft.settings import Mode, Settings


def image_classification(mode: Mode = "fine-tune", gated: bool = False, placed: Steps | None = None) -> Any:
    """The pipeline for one mode. Its parameters are the settings that apply, `work` and `results`.

    A `gated` one also takes a `registry`.
    """
    steps = placed or Steps()
    defaults = Settings(mode=mode).parameters()

    def pipeline(
        data: str,
        work: str,
        results: str = "",
        beam: str = "",
        validation_data: str = "",
        test_data: str = "",
        base_dir: str = "",
        image_column: str = "",
        label_column: str = "",
        split_column: str = "",
        group_column: str = "",
        separator: str = "",
        encoding: str = "",
        sheet: str = "",
        image_key: str = "",
        label_key: str = "",
        label_names: str = "",
        raw_shape: str = "",
        raw_dtype: str = "",
        model: str = defaults["model"],
        drop: str = "",
        keep: str = "",
        ema: bool = True,
        architecture: str = "",
        input_scaling: str = "",
        split: str = defaults["split"],
        split_seed: int = 0,
        records_per_shard: int = 0,
        shards: int = 0,
        compression: str = defaults["compression"],
        max_rejected: float = defaults["max_rejected"],
        keep_duplicates: bool = False,
        classifier: str = defaults["classifier"],
        class_weights: bool = False,
        seed: int = 0,
        preset: str = defaults["preset"],
        image_size: int = 0,
        epochs: int = 0,
        batch_size: int = 0,
        learning_rate: float = 0.0,
        accumulation_steps: int = 1,
        warmup_proportion: float = defaults["warmup_proportion"],
        weight_decay: float = -1.0,
        patience: int = 0,
        trainable_blocks: int = 0,
        augmentation: str = "",
        feature_cache_gb: float = 5.0,
        registry: str = "",
        min_score: float = 0.0,
        max_drop: float = 1.0,
        max_shrink: float = defaults["max_shrink"],
    ) -> Any:
        """Labelled images to a trained, evaluated classifier."""
        frame = Frame(steps, gated, mode, dict(locals()))
        stripping = {
            "drop": drop,
            "keep": keep,
            "ema": ema,
            "architecture": architecture,
            "input_scaling": input_scaling,
        }
        with frame:
            # Never cached: its outputs are what makes every later cache key follow the content.
            checked = steps.check_inputs(
                data=data,
                work=work,
                model=model,
                registry=registry,
                results=results,
                mode=mode,
                validation_data=validation_data,
                test_data=test_data,
                base_dir=base_dir,
                image_column=image_column,
                label_column=label_column,
                split_column=split_column,
                group_column=group_column,
                separator=separator,
                encoding=encoding,
                sheet=sheet,
                image_key=image_key,
                label_key=label_key,
                label_names=label_names,
                raw_shape=raw_shape,
                raw_dtype=raw_dtype,
                preset=preset,
                image_size=image_size,
                trainable_blocks=trainable_blocks,
                augmentation=augmentation,
                **stripping,
            ).set_caching_options(False)
            code, size = checked.outputs["code"], checked.outputs["image_size"]
            records = steps.preprocess(
                data=checked.outputs["listing"],
                split=split,
                split_seed=split_seed,
                records_per_shard=records_per_shard,
                shards=shards,
                compression=compression,
                max_rejected=max_rejected,
                keep_duplicates=keep_duplicates,
                beam=beam,
                for_training=True,
                code=code,
            ).outputs["records"]
            frame.go_on_if_changed(checked, records)
            counted = steps.count_records(records=records, code=code)

            audited = {}
            if mode == "scratch":
                start = {"scratch_model": checked.outputs["checkpoint"]}
            else:
                backbone = steps.strip_head(
                    checkpoint=checked.outputs["checkpoint"],
                    checkpoint_fingerprint=checked.outputs["checkpoint_fingerprint"],
                    **stripping,
                    code=code,
                ).outputs["backbone"]
                features = steps.extract_features(
                    records=records,
                    backbone=backbone,
                    image_size=size,
                    feature_cache_gb=feature_cache_gb,
                    for_fine_tuning=mode == "fine-tune",
                    beam=beam,
                    work=work,
                    code=code,
                ).after(counted)
                audited["findings"] = steps.audit_data(features=features.output, code=code).output
                trained = steps.fit_classifier(
                    features=features.output,
                    backbone=backbone,
                    classifier=classifier,
                    class_weights=class_weights,
                    seed=seed,
                    saved_model=mode == "features",
                    code=code,
                ).outputs["model"]
                start = {"start": trained}
            if mode != "features":
                tuned = steps.fine_tune(
                    records=records,
                    **start,
                    work=work,
                    preset=preset,
                    image_size=size,
                    epochs=epochs,
                    batch_size=batch_size,
                    learning_rate=learning_rate,
                    accumulation_steps=accumulation_steps,
                    warmup_proportion=warmup_proportion,
                    weight_decay=weight_decay,
                    patience=patience,
                    trainable_blocks=trainable_blocks,
                    augmentation=augmentation,
                    class_weights=class_weights,
                    seed=seed,
                    code=code,
                ).after(counted)
                trained = tuned.outputs["model"]

            return frame.end(trained, records, code, **audited)

    return as_pipeline(pipeline, f"regraft-images-{mode}", gated)
