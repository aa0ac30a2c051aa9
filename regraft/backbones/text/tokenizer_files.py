"""Chooses how a checkpoint's tokenizer is read, and refuses one whose tokens Regraft cannot reproduce."""

from regraft.backbones.text import saved_tokenizer, wordpiece
from regraft.backbones.text.tokenizer import AS_SAVED, CONFIG, SAVED, Tokenizer
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.model_card import ModelCard

# Transformers' classes, without "Tokenizer" and "Fast", that are BERT's under another name.
_LIKE_BERT = ("Bert", "ConvBert", "DistilBert", "Electra", "LayoutLM", "MobileBert", "SqueezeBert")
# Those that do nothing to a text but what tokenizer.json says.
_DESCRIBED = (
    *("PreTrained", "TokenizersBackend", "Roberta", "XLMRoberta", "Camembert", "Albert", "Herbert"),
    *("Bart", "Longformer", "MPNet", "BigBird", "Deberta", "DebertaV2", "RemBert"),
)


def read_tokenizer(folder: str, name: str, size: int, lower_case: bool | None, is_trained: bool) -> Tokenizer:
    """Opens the tokenizer that a folder's files describe.

    The family does not decide: some BERTs have XLM-RoBERTa's tokenizer, and some RoBERTas BERT's.

    Args:
        folder: A local folder.
        name: What messages call the model.
        size: The number of the model's word embeddings.
        lower_case: The casing that the user asked for, if any.
        is_trained: Whether the model was trained for a task with these files, so that their settings rule.
    """
    settings = locate.read_json(folder, locate.CONFIG) | locate.read_json(folder, CONFIG)
    stated = str(settings.get("tokenizer_class") or "")
    kind = stated.removesuffix("Fast").removesuffix("Tokenizer")
    saved = locate.read_json(folder, SAVED)
    is_described = bool(saved) and kind in _DESCRIBED
    has_vocab = wordpiece.describes(folder, saved)
    is_known = kind in ("", *_LIKE_BERT) or is_described or (kind in _DESCRIBED and not has_vocab)
    # A model that Regraft made was trained on the tokens that its files give, whatever else they say.
    is_own = ModelCard.is_in(folder)
    if not (is_known or is_own):
        raise RegraftError(
            f"The model {name} cuts texts into tokens with {stated}, which Regraft cannot run.\n"
            f"Use another model. If a {SAVED} gives the same tokens, put it in a copy of the folder, and set "
            f'tokenizer_class to "{AS_SAVED}" in {CONFIG}.'
        )
    splitter = saved.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel" and "add_prefix_space" in settings and not is_own:
        splitter["add_prefix_space"] = bool(settings["add_prefix_space"])  # as Transformers does
    if is_described or (not has_vocab and saved_tokenizer.describes(folder, saved)):
        tokenizer = saved_tokenizer.SavedTokenizer(folder, saved, name, size, lower_case)
        wordpiece.refuse_other_vocab(folder, tokenizer, name)
        return tokenizer
    return wordpiece.WordPiece(folder, saved, name, size, lower_case, is_trained)
