"""The names that files give to the parts of a question, and their translation into SQuAD's."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import Any

from regraft.data.tables.table import key
from regraft.errors import RegraftError, join_first
from regraft.tasks.qa.data.forms.base import HINT

# As `key` spells them, in order of preference.
_NAMES = {
    "id": ("id", "qid", "questionid", "queryid", "qasid"),
    "question": ("question", "questiontext", "querytext", "query"),
    "context": ("context", "contexttext", "passage", "passagetext", "paragraph", "paragraphtext", "text"),
    "answers": ("answers", "answer", "answertext", "answerstext", "answertexts"),
    "answer_start": ("answerstart", "answersanswerstart", "answerstarts", "startposition", "start"),
    "is_impossible": ("isimpossible", "impossible", "unanswerable"),
    "detected_answers": ("detectedanswers",),
    "document": ("documentid", "docid", "contextid", "passageid", "paragraphid"),
}
QUESTION_CELL = re.compile(r"(?i)^\W*(question|query)([\W_]?text)?\W*$")

# Data sets that hold no plain passage with spans in it, by the keys that give them away.
_OTHER_SETS = {
    ("story", "questions"): ("CoQA", "whose questions depend on the turns before them"),
    ("storyid", "questions"): ("NewsQA", "whose answers are votes on ranges; MRQA has a version to read"),
    ("storyid", "question"): ("NewsQA", "whose answers are votes on ranges; MRQA has a version to read"),
    ("supportingfacts",): ("HotpotQA", "whose context is a list of articles; MRQA has a version to read"),
    ("longanswercandidates",): ("Natural Questions", "which counts tokens; MRQA has a version to read"),
    ("entitypages",): ("TriviaQA", "whose passages lie in other files; MRQA has a version to read"),
}


@functools.lru_cache(maxsize=256)
def roles(names: tuple[str, ...]) -> dict[str, str]:
    """Returns, for each of SQuAD's keys, the one of `names` that stands for it."""
    spelled = {key(name): name for name in reversed(names)} | {n: n for n in names if n == key(n)}
    name_of = {
        role: spelled[known]
        for role, choices in _NAMES.items()
        if (known := next((choice for choice in choices if choice in spelled), ""))
    }
    # Flattened SQuAD calls the answer "text", and Label Studio the passage.
    if "answer_start" in name_of and "text" in spelled and name_of["context"] != spelled["text"]:
        name_of.setdefault("answers", spelled["text"])
    return name_of


def translate(row: dict[str, Any]) -> dict[str, Any]:
    """Returns a row's values under SQuAD's keys. What it already has under those keys stays."""
    fields = {role: row[name] for role, name in roles(tuple(row)).items()}
    return fields | {role: row[role] for role in _NAMES if role in row and role != "document"}


def are_of_questions(names: Iterable[str]) -> bool:
    """Returns whether these are the keys or columns of questions, readable or not."""
    given = tuple(dict.fromkeys(names))
    name_of = roles(given)
    keys = set(map(key, given))
    # A list of images may well have a question and a text beside its labels.
    if keys & {"label", "class", "category", "target"} and "answers" not in name_of:
        return False
    return ("question" in name_of and bool(name_of.keys() & {"context", "answers"})) or bool(_other_set(keys))


def _other_set(keys: Collection[str]) -> tuple[str, str] | None:
    return next((entry for signs, entry in _OTHER_SETS.items() if all(s in keys for s in signs)), None)


def unreadable(display_name: str, names: Collection[str], lacking: str) -> RegraftError:
    """Returns the error for a file in which no row has `lacking`, which is "question" or "context"."""
    if other := _other_set(set(map(key, names))):
        return RegraftError(
            f"{display_name} looks like {other[0]}, {other[1]}.\n"
            f"Otherwise convert it, with one passage for each question. {HINT}"
        )
    if name := roles(tuple(names)).get(lacking):
        return RegraftError(
            f'In {display_name}, "{name}" is empty or not text in every row. Fill it with text.'
        )
    has = join_first((f'"{name[:30]}"' for name in names), 12) or "nothing"
    return RegraftError(
        f'{display_name} has no "{lacking}". It has: {has}.\n'
        f'Rename the right one to "{lacking}". From pandas, write JSON with orient="records".\n{HINT}'
    )
