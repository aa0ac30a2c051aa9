"""The question answering DAG."""

from typing import Any

from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Frame, as_pipeline
from regraft.settings import Settings


def question_answering(gated: bool = False, placed: Steps | None = None) -> Any:
    """Its parameters are the settings of `regraft run` that apply to it, `work` and `results`.

    A `gated` one also takes a `registry`.
    """
    steps = placed or Steps()
    defaults = Settings().parameters("qa")

    def pipeline(
        data: str,
        work: str,
        results: str = "",
        beam: str = "",
        validation_data: str = "",
        test_data: str = "",
        encoding: str = "",
        model: str = defaults["model"],
        drop: str = "",
        keep: str = "",
        ema: bool = True,
        vocab_file: str = "",
        bert_config_file: str = "",
        do_lower_case: str = "",
        max_seq_length: int = 0,
        doc_stride: int = 0,
        max_query_length: int = 0,
        split: str = defaults["split"],
        split_seed: int = 0,
        records_per_shard: int = 0,
        shards: int = 0,
        compression: str = defaults["compression"],
        max_rejected: float = defaults["max_rejected"],
        keep_duplicates: bool = False,
        seed: int = 0,
        preset: str = defaults["preset"],
        epochs: int = 0,
        batch_size: int = 0,
        accumulation_steps: int = 1,
        learning_rate: float = 0.0,
        warmup_proportion: float = defaults["warmup_proportion"],
        weight_decay: float = -1.0,
        patience: int = 0,
        trainable_blocks: int = 0,
        n_best_size: int = 0,
        max_answer_length: int = 0,
        null_score_diff_threshold: str = "",
        registry: str = "",
        min_score: float = 0.0,
        max_drop: float = 1.0,
        max_shrink: float = defaults["max_shrink"],
    ) -> Any:
        """Questions and a BERT checkpoint to a trained, evaluated model that answers from a passage."""
        frame = Frame(steps, gated, "fine-tune", dict(locals()))
        stripping = {
            "drop": drop,
            "keep": keep,
            "ema": ema,
            "vocab_file": vocab_file,
            "bert_config_file": bert_config_file,
            "do_lower_case": do_lower_case,
            "task": "qa",
        }
        windows = {
            "max_seq_length": max_seq_length,
            "doc_stride": doc_stride,
            "max_query_length": max_query_length,
        }
        with frame:
            # Never cached: its outputs are what makes every later cache key follow the content.
            checked = steps.check_inputs(
                data=data,
                work=work,
                model=model,
                registry=registry,
                results=results,
                validation_data=validation_data,
                test_data=test_data,
                encoding=encoding,
                trainable_blocks=trainable_blocks,
                **windows,
                **stripping,
            ).set_caching_options(False)
            code = checked.outputs["code"]
            backbone = steps.strip_head(
                checkpoint=checked.outputs["checkpoint"],
                checkpoint_fingerprint=checked.outputs["checkpoint_fingerprint"],
                **stripping,
                code=code,
            ).outputs["backbone"]
            records = steps.preprocess(
                data=checked.outputs["listing"],
                backbone=backbone,
                **windows,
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
            tuned = steps.fine_tune(
                records=records,
                start=backbone,
                work=work,
                preset=preset,
                epochs=epochs,
                batch_size=batch_size,
                accumulation_steps=accumulation_steps,
                learning_rate=learning_rate,
                warmup_proportion=warmup_proportion,
                weight_decay=weight_decay,
                patience=patience,
                trainable_blocks=trainable_blocks,
                n_best_size=n_best_size,
                max_answer_length=max_answer_length,
                null_score_diff_threshold=null_score_diff_threshold,
                seed=seed,
                code=code,
            ).after(steps.count_records(records=records, code=code))
            return frame.end(tuned.outputs["model"], records, code)

    return as_pipeline(pipeline, "regraft-qa", gated)
