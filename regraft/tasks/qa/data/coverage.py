"""Counts what a model's vocabulary and windows lose of the questions, and warns of it."""

from collections import Counter
from collections.abc import Iterator

from regraft.backbones.text.tokenizer import Tokenizer
from regraft.data.doubts import Doubt
from regraft.tasks.qa.windows import Example, WindowSizes
from regraft.tokens.coverage import unreadable

_MAX_UNKNOWN = 0.05


def counts_of(example: Example, tokenizer: Tokenizer) -> dict[str, int]:
    aligned = any(answer.start >= 0 for answer in example.question.answers or ())
    unknown = int((example.passage.ids == tokenizer.unknown).sum())
    return {
        "questions": 1,
        "unreadable": int(2 * unknown > len(example.passage.ids)),
        "unreachable": int(aligned and not any(window.start for window in example.windows)),
        "cut": int(example.is_cut),
        "tokens": len(example.passage.ids),
        "unknown": unknown,
    }


def unknown_share(totals: Counter[str]) -> float:
    return totals["unknown"] / max(totals["tokens"], 1)


def doubts(totals: Counter[str]) -> list[Doubt]:
    return unreadable(totals["unreadable"], totals["questions"], "questions' passages")


def warnings(totals: Counter[str], sizes: WindowSizes) -> Iterator[str]:
    if (unknown := unknown_share(totals)) > _MAX_UNKNOWN:
        yield f"{unknown:.0%} of the passages' tokens are unknown to this model. Use one for their language."
    if count := totals["unreachable"]:
        yield f"{count:,} answers fit in no window. Raise --max-seq-length, or lower --doc-stride."
    if count := totals["cut"]:
        yield f"{count:,} questions are cut to {sizes.max_query_length} tokens. Raise --max-query-length."
