"""Measures how much of the texts a model sees: how many are cut short, and how well its vocabulary fits."""

import collections
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.backbones.text.tokenizer import Tokenizer
from regraft.data.accounting import Account
from regraft.data.doubts import Doubt, of_kind
from regraft.settings.data import DoubtKind
from regraft.tokens import truncation

MULTILINGUAL_TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# In a manifest's counts, where a search may choose another model: its vocabulary fits badly, or not at all.
MISFIT = "misfit"
UNREADABLE = "mostly_unknown"
_MOST_CUT = 0.05
_MOST_UNKNOWN = 0.02
# The share of the texts of which the model may know under half the tokens.
_MOST_UNREADABLE = 0.05
# English words take 1.1 tokens of an English vocabulary, French ones 1.8 and Russian ones 6.
_MOST_TOKENS_PER_WORD = 1.6
_MULTILINGUAL_VOCABULARY = 100_000
_SAMPLED_TEXTS = 1000
# Of the scripts that put spaces between words.
_WORD = re.compile(r"[^\W\d_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]+")


@dataclass(frozen=True)
class Coverage:
    """How a model reads texts.

    Attributes:
        vocabulary: The number of its tokens.
        length: The most tokens in a window.
        reach: The most that it reads of a text.
    """

    tokenizer: Tokenizer
    vocabulary: int
    length: int
    reach: int
    prompt: str

    def count(self, texts: Sequence[Sequence[str]], counts: collections.Counter[str]) -> None:
        """Adds the figures of some examples, each of one or two texts. Any machine can count a part."""
        for parts, truncated in truncation.encode(texts, self.tokenizer, self.reach, self.prompt):
            tokens = sum(map(len, parts))
            unknown = sum(int((ids == self.tokenizer.unknown).sum()) for ids in parts)
            counts["tokens"] += tokens
            counts["unknown"] += unknown
            counts["with_unknown"] += bool(unknown)
            counts["unreadable"] += 2 * unknown > tokens
            counts["cut"] += truncated
            room = truncation.room_in(self.length, self.tokenizer.template, len(parts))
            counts["long"] += tokens > room
            counts["windows"] += max(math.ceil(tokens / room), 1)
        sampled = texts[:_SAMPLED_TEXTS]
        words = [f" {word}" for parts in sampled for word in _WORD.findall(parts[-1][:200])]
        pieces = sum(len(encoding.ids) for encoding in self.tokenizer.encode(words))
        counts.update(texts=len(texts), sampled=len(sampled), words=len(words), pieces=pieces)

    def misfit(self, counts: collections.Counter[str]) -> str:
        """Returns the sign that a multilingual vocabulary would fit the texts better, if there is one."""
        per_word = counts["pieces"] / max(counts["words"], 1)
        unknown_share = counts["unknown"] / max(counts["tokens"], 1)
        if self.vocabulary >= _MULTILINGUAL_VOCABULARY:
            return ""
        if per_word > _MOST_TOKENS_PER_WORD and 2 * counts["words"] > counts["sampled"]:
            return f"a word takes {per_word:.1f} tokens"
        return f"{unknown_share:.0%} of their tokens are unknown" if unknown_share > _MOST_UNKNOWN else ""

    def for_search(self, counts: collections.Counter[str]) -> dict[str, int]:
        """Returns what a search among models needs to know of the vocabulary."""
        is_unreadable = bool(unreadable(counts["unreadable"], counts["texts"], "texts"))
        found = {MISFIT: is_unreadable or self.misfit(counts), UNREADABLE: is_unreadable}
        return {name: 1 for name, applies in found.items() if applies}

    def added_to(self, account: Account, counts: collections.Counter[str], may_change_model: bool) -> Account:
        """Adds a note of the figures to the account, and a warning or a doubt where they are bad."""
        cut, long, with_unknown = (
            counts[name] / max(counts["texts"], 1) for name in ("cut", "long", "with_unknown")
        )
        note = f"{cut:.1%} of the texts are cut short at {self.reach:,} tokens"
        note += f", and {with_unknown:.1%} have unknown tokens"
        if long and self.reach > self.length:
            note += f"; {long:.1%} are read in several windows of {self.length}"
        warnings = []
        if cut > _MOST_CUT:
            warnings.append(
                f"The model sees only the first {self.reach:,} tokens of {cut:.0%} of the texts. If the rest "
                "matters, raise --max-tokens, which takes longer."
            )
        doubts = unreadable(counts["unreadable"], counts["texts"], "texts")
        sign = self.misfit(counts)
        if may_change_model and (doubts or sign):
            note += "; the vocabulary does not fit them, so a multilingual model is a candidate"
            doubts = []
        elif sign and not doubts:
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
