"""Settings of question answering."""

from regraft.settings.base import Number, Options, PathText, Text, Trait, Whole, setting
from regraft.settings.data import ListOptions

DEFAULT_QA_MODEL = "google-bert/bert-base-uncased"


class WindowOptions(Options):
    HEADING = "Question answering"

    max_seq_length: Whole | None = setting(
        None, "Tokens in a question's window, or kept of a text. Default: 384, or the model's.", unset=0, ge=8
    )
    doc_stride: Whole | None = setting(None, "Tokens between windows. Default: 128.", unset=0, gt=0)
    max_query_length: Whole | None = setting(None, "Longer questions are cut. Default: 64.", unset=0, gt=0)


class AnswerOptions(Options):
    HEADING = "Question answering"

    n_best_size: Whole | None = setting(None, "Answers to list. Default: 20.", unset=0, gt=0, le=1000)
    max_answer_length: Whole | None = setting(
        None, "The longest answer, in tokens. Default: 30.", unset=0, gt=0
    )
    null_score_diff_threshold: Number | None = setting(
        None, "Abstain above these odds. Default: tuned on validation data."
    )


class BertFileOptions(Options):
    HEADING = "Question answering"

    vocab_file: PathText | None = setting(None, "BERT's vocab.txt, if not beside the checkpoint.", Trait.FILE)
    bert_config_file: PathText | None = setting(
        None, "BERT's bert_config.json, if not beside the checkpoint.", Trait.FILE
    )
    do_lower_case: bool | None = setting(None, "BERT's casing. It must suit the vocabulary.")


class QuestionSettings(BertFileOptions, WindowOptions, AnswerOptions):
    """The settings of a model that answers questions."""


class QuestionTaskSettings(QuestionSettings):
    """Every setting of the task."""

    HEADING = "Reading questions"

    separator: str | None = ListOptions.model_fields["separator"]  # type: ignore[assignment]
    sheet: Text | None = ListOptions.model_fields["sheet"]  # type: ignore[assignment]
