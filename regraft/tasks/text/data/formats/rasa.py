"""Reads the intents of Rasa's training data, in YAML."""

import re
from collections.abc import Iterator

import yaml

from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import Table
from regraft.data.tables.table import Line, clean, spooled, too_many_rows
from regraft.errors import RegraftError
from regraft.tasks.text.data.formats.base import HEADER, Asked, Start

_MAX_BYTES = 16 << 20
# Like [Berlin](city), [Berlin]{"entity": "city"}, or a list of the latter.
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\{[^\[\]]+\])")


def matches(start: Start) -> bool:
    return "nlu:" in start.lines or any(line.startswith("nlu: #") for line in start.lines)


def read(asked: Asked) -> Table:
    file = asked.text
    if file.size > _MAX_BYTES:
        raise RegraftError(
            f"{file.name} is over the limit of {_MAX_BYTES >> 20} MB for YAML. Write it as CSV."
        )
    try:
        with file.opened() as stream:
            # As nodes, which keep their lines, and in which an intent called "no" stays text.
            documents = list(yaml.compose_all(stream, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise RegraftError(f"{file.name} is not valid YAML, as Rasa needs it: {cause}. Correct it.") from None
    rows = spooled()
    for item in (item for document in documents for item in _items(_fields(document).get("nlu"))):
        rows.extend(_examples(_fields(item)))
        if len(rows) > MAX_PACKED_ROWS:
            raise too_many_rows(file.name, MAX_PACKED_ROWS)
    return Table(rows, file.decoded.encoding, HEADER, decoded=file.decoded)


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return (
        {str(name.value): value for name, value in node.value} if isinstance(node, yaml.MappingNode) else {}
    )


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _examples(fields: dict[str, yaml.Node]) -> Iterator[Line]:
    """Yields the rows of an intent. Synonyms, patterns and lookup tables have none."""
    intent = fields.get("intent")
    examples = fields.get("examples")
    if not isinstance(intent, yaml.ScalarNode):
        return
    texts = []
    if isinstance(examples, yaml.ScalarNode):
        lines = enumerate(map(clean, examples.value.split("\n")), start=examples.start_mark.line + 2)
        texts = [(number, line.removeprefix("-")) for number, line in lines if line and line[0] != "#"]
    for item in _items(examples):
        node = _fields(item).get("text", item)
        texts.append((item.start_mark.line + 1, node.value if isinstance(node, yaml.ScalarNode) else ""))
    yield from ((line, [clean(_ENTITY.sub(r"\1", text)), clean(intent.value)]) for line, text in texts)
