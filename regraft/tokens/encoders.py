"""Checks, opens and imports the encoder of a task that reads text."""

from regraft.backbones.text import wordpiece
from regraft.backbones.text.tokenizer import CONFIG
from regraft.checkpoints import hub, locate
from regraft.errors import RegraftError
from regraft.settings import CheckOptions


def default_tokenizer(model: str, options: CheckOptions) -> str:
    """Downloads a task's default model without its weights, unless the user asked for another vocabulary."""
    from huggingface_hub.utils import disable_progress_bars

    if options.model or options.vocab_file or options.bert_config_file:
        raise RegraftError("The default model's vocabulary is not the one that a run would use.")
    disable_progress_bars()
    return hub.download(model, None, [locate.CONFIG, wordpiece.VOCAB, CONFIG])
