"""Measures how much of the texts a model sees: how many are cut short, and how well its vocabulary fits."""

import collections
import re
from collections.abc import Iterable
from dataclasses import replace

from regraft.backbones.text.tokenizer import Tokenizer
from regraft.data.accounting import Account
from regraft.data.doubts import Doubt, of_kind
from regraft.parallel import batched
from regraft.settings.data import DoubtKind
from regraft.tokens import truncation

MULTILINGUAL_TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MOST_CUT = 0.05
_MOST_UNKNOWN = 0.02
# The share of the texts of which the model may know under half the tokens.
_MOST_UNREADABLE = 0.05
# English words take 1.1 tokens of an English vocabulary, French ones 1.8 and Russian ones 6.
_MOST_TOKENS_PER_WORD = 1.6
_MULTILINGUAL_VOCABULARY = 100_000
_SAMPLED_WORDS = 20_000
# Of the scripts that put spaces between words.
_WORD = re.compile(r"[^\W\d_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]+")


def with_coverage(
    account: Account, texts: Iterable[str], tokenizer: Tokenizer, vocabulary: int, length: int, prompt: str
) -> Account:
    """Adds a note of the figures to the account, and a warning or a doubt where they are bad."""
    totals = collections.Counter[str]()
    words = list[str]()
    for batch in batched(texts, 1000):
        # One token more than fits shows that a text is cut.
        for ids in truncation.encode(batch, tokenizer, length + 1, prompt):
            unknown = int((ids == tokenizer.unknown).sum())
            totals.update(texts=1, tokens=len(ids), unknown=unknown, with_unknown=bool(unknown))
            totals["unreadable"] += 2 * unknown > len(ids)
            totals["cut"] += len(ids) > truncation.room_in(length, tokenizer)
        if len(words) < _SAMPLED_WORDS:
            words += [word for text in batch for word in _WORD.findall(text[:200])]
    cut, with_unknown = (totals[name] / max(totals["texts"], 1) for name in ("cut", "with_unknown"))
    note = (
        f"{cut:.1%} of the texts are cut short at {length} tokens, and {with_unknown:.1%} have unknown tokens"
    )
    warnings = []
    if cut > _MOST_CUT:
        warnings.append(
            f"The model sees only the first {length} tokens of {cut:.0%} of the texts. If the rest matters, "
            "raise --max-seq-length, which takes longer."
        )
    pieces = sum(len(encoding.ids) for encoding in tokenizer.encode([f" {word}" for word in words]))
    per_word = pieces / max(len(words), 1)
    unknown_share = totals["unknown"] / max(totals["tokens"], 1)
    is_split = per_word > _MOST_TOKENS_PER_WORD and 2 * len(words) > min(totals["texts"], _SAMPLED_WORDS)
    doubts = unreadable(totals["unreadable"], totals["texts"], "texts")
    if not doubts and vocabulary < _MULTILINGUAL_VOCABULARY and (unknown_share > _MOST_UNKNOWN or is_split):
        sign = (
            f"a word takes {per_word:.1f} tokens"
            if is_split
            else f"{unknown_share:.0%} of their tokens are unknown"
        )
        warnings.append(
            f"The model's vocabulary does not fit these texts: {sign}. Unless they are in the model's "
            f"language, try --model {MULTILINGUAL_TEXT_MODEL}."
        )
    return replace(
        account,
        notes=[*account.notes, note],
        warnings=[*account.warnings, *warnings],
        doubts=account.doubts + doubts,
    )


def unreadable(count: int, total: int, noun: str) -> list[Doubt]:
    """Returns a doubt if too many examples consist mostly of tokens that the model does not know."""
    if count <= max(1, _MOST_UNREADABLE * total):
        return []
    return of_kind(
        DoubtKind.UNKNOWN_TOKENS,
        f"In {count:,} of the {total:,} {noun}, most tokens are unknown to this model. Use one for their "
        f"language, like --model {MULTILINGUAL_TEXT_MODEL}.",
    )
