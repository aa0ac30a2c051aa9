"""What spoke for a classifier's answer: a text's words, or an image's regions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from regraft.evaluation import html
from regraft.storage.documents import Value

_PRINTED_WORDS = 3
_SHOWN_CHARACTERS = 5000


class Word(Value):
    """A word, or in a long text a passage. `weight` is how far the label's log-odds fall without it."""

    text: str
    start: int
    end: int
    weight: float


class Explanation(Value):
    """Why an input's likeliest label is that.

    Attributes:
        label: That label, even if the model abstains.
        probability: Its probability.
        text: A text as the model read it, to which the offsets of `words` refer.
        words: A text's, with the heaviest first.
        heat: For an image, rows of cells from 0 to 1.
        box: The part of the image that those cover: left, top, right and bottom, each from 0 to 1.
        picture: The image with its heat map, as a data URI.
    """

    label: str
    probability: float
    text: str = ""
    words: list[Word] = []  # noqa: RUF012  (pydantic copies it)
    heat: list[list[float]] = Field(default=[], repr=False)
    box: tuple[float, float, float, float] | None = None
    picture: str = Field(default="", repr=False, exclude=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def __str__(self) -> str:
        if not self.box:
            heaviest = (word for word in self.words[:_PRINTED_WORDS] if word.weight > 0)
            return ", ".join(f'"{" ".join(word.text.split())}"' for word in heaviest) or "no word alone"
        row, column = np.add(divmod(int(np.argmax(self.heat)), len(self.heat)), 0.5) / len(self.heat)
        left, top, right, bottom = self.box
        across = left + column * (right - left)
        return f"the region {across:.0%} from the left and {top + row * (bottom - top):.0%} from the top"

    def pieces(self, limit: int = _SHOWN_CHARACTERS) -> Iterator[tuple[str, float]]:
        """Yields `limit` characters of the text, around its heaviest word. Each piece has a weight to 1."""
        heaviest = self.words[0].start if self.words else 0
        position = max(0, min(heaviest - limit // 4, len(self.text) - limit))
        stop = position + limit
        scale = max((abs(word.weight) for word in self.words), default=0) or 1
        yield "…" * bool(position), 0
        for word in sorted(self.words, key=lambda word: word.start):
            if word.end > position and word.start < stop:
                yield self.text[position : word.start], 0
                yield self.text[max(word.start, position) : min(word.end, stop)], word.weight / scale
                position = word.end
        yield self.text[position:stop] + "…" * (stop < len(self.text)), 0

    def _repr_html_(self) -> str:
        return html.render("regraft.evaluation", "explanation.html", explanation=self, name="")
