"""Settings of question answering."""

from regraft.settings import CommonSettings, EncoderOptions, TableOptions
from regraft.settings.base import Number, Trait, Whole, setting


class QuestionSettings(TableOptions, EncoderOptions, CommonSettings):
    HEADING = "Question answering"

    doc_stride: Whole | None = setting(
        None,
        "Tokens between windows. Default: 128.",
        Trait.LOADING,
        steps=["preprocess", "batch_predict"],
        unset=0,
        gt=0,
    )
    max_query_length: Whole | None = setting(
        None,
        "Longer questions are cut. Default: 64.",
        Trait.LOADING,
        steps=["preprocess", "batch_predict"],
        unset=0,
        gt=0,
    )
    n_best_size: Whole | None = setting(
        None,
        "Answers to list. Default: 20.",
        Trait.LOADING,
        steps=["fine_tune", "batch_predict"],
        unset=0,
        gt=0,
        le=1000,
    )
    max_answer_length: Whole | None = setting(
        None,
        "The longest answer, in tokens. Default: 30.",
        Trait.LOADING,
        steps=["fine_tune", "batch_predict"],
        unset=0,
        gt=0,
    )
    null_score_diff_threshold: Number | None = setting(
        None,
        "Abstain above these odds. Default: tuned on validation data.",
        Trait.LOADING,
        steps=["fine_tune", "batch_predict"],
    )

    @property
    def epochs_or_default(self) -> int:
        return self.epochs or (1 if self.preset == "fast" else 2)
