"""Reads one object of JSON or row of Parquet: words with tags, or a text with spans."""

import collections
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from regraft.data.annotations import Object, counted, objects_in, set_aside
from regraft.data.reasons import NO_LABEL
from regraft.errors import BadInputError, RegraftError
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.data.forms.base import Asked, Entry

# Each in order of preference.
TEXT_KEYS = ("text", "textContent", "text_content", "content", "sentence", "data")
WORD_KEYS = ("tokens", "words")
TAG_KEYS = ("ner_tags", "ner", "tags", "labels", "label")
_SPAN_KEYS = (
    *("entities", "ents", "spans", "textSegmentAnnotations", "text_segment_annotations"),
    *("label", "labels", "ner", "annotations", "Entities"),
)
CLASS_KEYS = ("label", "intent", "cats", "accept", "category", "class", "sentiment", "topic", "emotion")
_NUMBER = re.compile(r"(\d+)(\.0)?")
_STARTS = ("start", "start_offset", "startOffset", "start_char", "begin", "begin_offset", "BeginOffset")
_ENDS = ("end", "end_offset", "endOffset", "end_char", "EndOffset")
_TYPES = ("label", "labels", "displayName", "display_name", "type", "entity", "tag", "Type")


def first_of(row: Object, keys: Sequence[str], kind: type) -> Any:
    return next((row[key] for key in keys if row.get(key) is not None and isinstance(row[key], kind)), None)


def _span(item: Any) -> tuple[Span, str | None]:
    """Takes a list like [0, 3, "PER"], or an object. Returns it with the words that it states."""
    stated = None
    if isinstance(item, dict):
        stated = item.get("text") if isinstance(item.get("text"), str) else None
        start, end, label = (first_of(item, keys, object) for keys in (_STARTS, _ENDS, _TYPES))
        # Vertex AI leaves out an offset of 0.
        start = 0 if start is None and {"displayName", "display_name"} & item.keys() else start
        item = [start, end, label[0] if isinstance(label, list) and len(label) == 1 else label]
    try:
        start, end, label = item[:3] if isinstance(item, list) else []
        if isinstance(label, str | int) and str(label).strip():
            return Span(int(float(start)), int(float(end)), str(label).strip()), stated
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadInputError("has a span without a start, an end and one label")


def _is_span(item: Any) -> bool:
    try:
        return bool(_span(item))
    except BadInputError:
        return False


def _annotations(task: Object) -> list[Object] | None:
    """Returns those of a task of Label Studio, or None for any other object."""
    return (
        objects_in(first_of(task, ("annotations", "completions"), list))
        if isinstance(task.get("data"), dict)
        else None
    )


def _regions(annotation: Object) -> list[Object]:
    """Returns a span for each label of each region."""
    values = objects_in([result.get("value") for result in objects_in(annotation.get("result"))])
    return [
        value | {"labels": "/".join(map(str, label)) if isinstance(label, list) else label}
        for value in values
        for label in (first_of(value, ("labels", "taxonomy"), list) or () if "start" in value else ())
    ]


def has_spans(row: Object) -> bool:
    lists = [*(row.get(key) for key in _SPAN_KEYS), *map(_regions, _annotations(row) or ())]
    return any(isinstance(items, list) and any(map(_is_span, items[:1])) for items in lists)


def has_tags(row: Object) -> bool:
    """Tells whether an object has words, and as many tags or numbers."""
    tagged = list(map(str, _likeliest_tags(row, TAG_KEYS) or ()))
    are_tags = any(tags.is_plain(tag) or _NUMBER.fullmatch(tag) for tag in tagged)
    return are_tags and len(tagged) == len(first_of(row, WORD_KEYS, list) or ())


def has_class(row: Object) -> bool:
    """Tells whether an object's whole text has a label."""
    results = (result for one in _annotations(row) or () for result in objects_in(one.get("result")))
    values = (row.get(name) for name in CLASS_KEYS if not (name == "label" and has_tags(row)))
    firsts = (value[0] if isinstance(value, list) else value for value in values if value)
    has_choice = any(result.get("type") == "choices" for result in results)
    return has_choice or bool(row.get("cats")) or any(isinstance(value, str | int) for value in firsts)


def _likeliest_tags(row: Object, keys: Sequence[str]) -> list[Any] | None:
    """Returns the first list that has tags like O and B-PER, or else the first."""
    lists = [row[key] for key in keys if isinstance(row.get(key), list)]
    plain = (items for items in lists if any(isinstance(tag, str) and tags.is_plain(tag) for tag in items))
    return next(plain, lists[0] if lists else None)


def _agreed(annotations: list[Object]) -> list[Object]:
    """The ground truth decides among annotations, or else over half of them."""
    done = counted(annotations)
    if not done:
        raise BadInputError(set_aside("skipped"))
    keys = [frozenset(_span(region)[0] for region in _regions(one)) for one in done]
    ((chosen, votes),) = collections.Counter(keys).most_common(1)
    if 2 * votes <= len(done):
        raise BadInputError(set_aside("left undecided"))
    return _regions(done[keys.index(chosen)])


def _marks(row: Object, asked: Asked) -> list[Any]:
    if (annotations := _annotations(row)) is not None:
        return _agreed(annotations)
    if row.get("answer") in ("reject", "ignore"):
        raise BadInputError(set_aside("rejected" if row["answer"] == "reject" else "skipped"))
    if named := asked.options.as_trained(["tag_column"], row).tag_column:
        lists = [row[named]] if isinstance(row.get(named), list) else []
    else:
        # A list of words under "label" is the class of the whole text.
        lists = [row[key] for key in _SPAN_KEYS if isinstance(row.get(key), list)]
        lists = [items for items in lists if not (items and all(isinstance(item, str) for item in items))]
    # Prodigy, and Label Studio's short exports, leave out an empty list.
    if not (lists or row.get("answer") == "accept" or row.get("annotation_id")):
        raise BadInputError(NO_LABEL)
    return next(filter(None, lists), [])


def _tags(row: Object, count: int, asked: Asked) -> list[str] | None:
    """Returns the tags beside some words, or None if there are none."""
    options = asked.options.as_trained(["tag_column"], row).as_trained(["tag_names"])
    given = _likeliest_tags(row, [options.tag_column] if options.tag_column else TAG_KEYS)
    if given is None or any(isinstance(tag, list | dict) for tag in given):
        return None
    if len(given) != count:
        raise BadInputError(f"has {count} words and {len(given)} tags")
    given = [found[1] if (found := _NUMBER.fullmatch(tag)) else tag for tag in map(str, given)]
    if all(map(str.isdecimal, given)) and not options.tag_names:
        raise RegraftError(
            f"The tags in {asked.name} are numbers. Name them from 0, like --tag-names O,B-PER,I-PER."
        )
    names = {str(number): name.strip() for number, name in enumerate((options.tag_names or "").split(","))}
    named = [names.get(tag, "") if tag.isdecimal() else tag for tag in given]
    if odd := [
        tag for tag, name in zip(given, named, strict=True) if not name or name[0] == "-" or name == "None"
    ]:
        raise BadInputError(f'has the tag "{odd[0]}", which stands for no known one')
    return named


def _text(row: Object, asked: Asked) -> str | None:
    named = asked.options.as_trained(["text_column"], row).text_column
    if isinstance(row.get("data"), dict):
        row = row["data"]
        texts = [key for key, value in row.items() if isinstance(value, str)]
        named = named or (texts[0] if len(texts) == 1 else None)
    return first_of(row, [named.removeprefix("data.")] if named else TEXT_KEYS, str)


def entry_of(row: Any, line: int, asked: Asked) -> Entry:
    if not isinstance(row, dict):
        return Entry(line, problem='is not an object like {"text": "...", "entities": [...]}')
    entry = Entry(line, fields=_fields(row))
    text = _text(row, asked)
    words = first_of(row, WORD_KEYS, list)
    words = words if words and all(isinstance(word, str) for word in words) else []
    try:
        if words and asked.labelled and (given := _tags(row, len(words), asked)) is not None:
            text, spans = tags.joined(words, given)
            return replace(entry, text=text, spans=spans)
        # Beside words alone, the offsets of spans would count words.
        if not asked.labelled or text is None:
            problem = "has words, but neither a tag for each nor a text" if asked.labelled and words else ""
            return replace(entry, text=text or " ".join(words), problem=problem)
        marked = list(map(_span, _marks(row, asked)))
    except BadInputError as error:
        return replace(entry, problem=error.args[0])
    stated = [words for _, words in marked]
    return replace(entry, text=text, spans=[span for span, _ in marked], stated=stated, has_offsets=True)


def _fields(row: Object) -> dict[str, str]:
    """Returns the plain values of an object, and of those inside it, which are named like a.b."""
    inner = {
        f"{key}.{name}": item
        for key, value in row.items()
        if isinstance(value, dict)
        for name, item in value.items()
    }
    return {key: str(value) for key, value in (row | inner).items() if isinstance(value, str | int)}
