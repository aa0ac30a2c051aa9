"""Finds which column of a list holds the input, the label, the split and the group."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from regraft.data import kept_columns, split_columns
from regraft.data.label_sets import ADVICE, SEVERAL
from regraft.data.tables import Table, label_cells, one_hot
from regraft.data.tables.header import LABEL_HEADERS, SAMPLE, InputColumn, cell, split_header, spread_rows
from regraft.data.tables.table import Rows, key, spooled
from regraft.errors import RegraftError, join_first
from regraft.settings import ListOptions
from regraft.settings.data import ListOptionsT
from regraft.settings.reading import Reading

_ID_HEADER = re.compile(
    r"(?i:(^|[\W_])u?id|^(patient|subject|lesion|case|study|series|video|session|person|participant|speaker"
    r"|slide|scene|specimen|user|author|document)[\W_]?(id|no|number|name)?)$|[a-z]U?I[Dd]$"
)


@dataclass(frozen=True)
class Columns:
    """The index of each column. -1 stands for a column that the list does not have."""

    header: list[str]
    rows: Rows
    input: int
    label: int
    split: int
    group: int
    # Cells from here on should be empty; if not, the row has several labels or a box.
    end: int | None
    commented: Rows  # the lines that start like a comment and look like a row; they are not in `rows`
    spare: tuple[int, ...] = ()  # the columns with no role, row numbers apart
    ids: tuple[int, ...] = ()  # those of them that may tell which rows belong together
    one_hot: tuple[int, ...] = ()  # in place of `label`: a column for each class
    # In place of `label`: where else the label is, as the user is told, and how an input's cell gives it.
    derived: tuple[str, Callable[[str], str]] | None = None
    multi_label: bool = False
    label_separator: str = ""  # between the labels in one cell
    is_vector: bool = False  # whether that cell has a 0 or a 1 for each label
    more_labels: tuple[int, ...] = ()  # the further columns that --label-column names
    more_inputs: tuple[int, ...] = ()  # likewise, for the input
    missing: frozenset[str] = frozenset()  # the values that stand for no label
    unsure: frozenset[str] = frozenset()  # the marks in `one_hot` that may or may not mean 0
    kept: Mapping[str, int] = field(default_factory=dict)  # by their names in the results

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.input, *self.more_inputs

    @property
    def has_label(self) -> bool:
        return bool(self.label >= 0 or self.one_hot or self.derived)

    def describe(self, input_role: str, only_input: bool = False) -> str:
        def name(index: int) -> str:
            return f'"{self.header[index]}"' if cell(self.header, index) else f"column {index + 1}"

        roles = f"{input_role} from {' and '.join(map(name, self.inputs))}"
        if only_input:
            return roles
        indices = {"label": -1 if self.multi_label else self.label, "split": self.split, "group": self.group}
        roles += "".join(f", {role} from {name(index)}" for role, index in indices.items() if index >= 0)
        if self.multi_label:
            roles += f", {self._describe_labels(name)}"
        elif self.one_hot:
            roles += f", label from the 1 among {join_first(map(name, self.one_hot), 3)}"
        if self.derived and not self.multi_label:
            roles += f", label from {self.derived[0]}"
        if self.missing:
            roles += f"; no label: {join_first(map(json.dumps, sorted(self.missing)))}"
        return roles if self.header else f"no header; {roles}"

    def _describe_labels(self, name: Callable[[int], str]) -> str:
        columns = join_first(map(name, self.one_hot or (self.label, *self.more_labels)), 8)
        text = f"any number of labels from {self.derived[0] if self.derived else columns}"
        if self.one_hot and self.spare:
            return f"{text} (and not {join_first(map(name, self.spare))})"
        return f'{text}, separated by "{self.label_separator}"' if self.label_separator else text

    def name_of(self, index: int) -> str:
        return cell(self.header, index) or str(index + 1)

    def reading(self, input_setting: str, options: ListOptions, usual: Collection[str]) -> Reading:
        """Returns which columns were read. `usual` are the names that leave no doubt of a label."""
        names = list(map(self.name_of, range(len(self.header) or len(self.rows[0][1]))))
        headers = {input_setting: cell(self.header, self.input)}
        if self.more_inputs:
            headers[input_setting] = ",".join(map(self.name_of, self.inputs))
        if self.label >= 0 and not self.more_labels:
            headers["label_column"] = cell(self.header, self.label)
        label = cell(self.header, self.label)
        # In a list without a header, the one column beside the input is the label by convention.
        is_open = self.label >= 0 and bool(label or self.spare) and not options.label_column
        is_guess = is_open and key(label) not in usual
        return Reading(
            settings={k: v for k, v in headers.items() if v}, columns=names, label_is_guess=is_guess
        )

    def refuse_unread(self, input_setting: str, options: ListOptions, subject: str, labelled: bool) -> None:
        """Raises if a column was taken in place of one that the model was trained on."""
        options.refuse_unread_column(input_setting, ",".join(map(self.name_of, self.inputs)), subject)
        if labelled and self.label >= 0:
            options.refuse_unread_column("label_column", self.name_of(self.label), subject)

    def extra_cells(self, cells: list[str]) -> list[str]:
        """Returns the cells that follow the last column of a list without a header."""
        return [text for text in cells[self.end :] if text] if self.end and not self.header else []

    def labels_of(self, cells: list[str]) -> list[str]:
        """Returns the labels of a row that may have any number."""
        if self.derived:
            return [self.label_of(cells)]
        if self.one_hot:
            return list(map(self.name_of, one_hot.marked(cells, self.one_hot)))
        texts = [*(cell(cells, n) for n in (self.label, *self.more_labels)), *self.extra_cells(cells)]
        values = [value for text in texts for value in label_cells.split(text, self.label_separator)]
        return (
            label_cells.positions(values) if self.is_vector else [v for v in values if v not in self.missing]
        )

    def label_of(self, cells: list[str]) -> str:
        """Returns a row's label. Several are joined by SEVERAL."""
        if self.derived:
            return self.derived[1](cell(cells, self.input))
        if self.one_hot:
            return SEVERAL.join(self.header[index] for index in one_hot.marked(cells, self.one_hot))
        return SEVERAL.join(self.labels_of(cells)) if self.is_vector else cell(cells, self.label)

    def ids_of(self, cells: list[str]) -> dict[str, str] | None:
        return {self.header[index]: text for index in self.ids if (text := cell(cells, index))} or None

    def kept_of(self, cells: list[str]) -> dict[str, str] | None:
        return {name: cell(cells, index) for name, index in self.kept.items()} or None

    def label_is_row_number(self) -> bool:
        return _are_row_numbers([cell(cells, self.label) for _, cells in self.rows[:SAMPLE]])

    def split_of(self, cells: list[str]) -> str | None:
        """Returns a row's split: "" if it has none, and None if the word is unknown."""
        return split_columns.split_of(cell(self.header, self.split), cell(cells, self.split))

    def split_in(self, cells: list[str], where: str) -> str:
        """Returns a row's split, and raises if its word for that is unknown."""
        return split_columns.split_in(cell(self.header, self.split), cell(cells, self.split), where)

    def group_of(self, cells: list[str]) -> str:
        return split_columns.group_of(cell(self.header, self.group), cell(cells, self.group))

    def with_default_group(self) -> "Columns":
        """Groups by the id of a patient or the like, if there is one and no other column gives groups."""
        ids = {self.header[index]: index for index in self.ids if index != self.label}
        if self.group >= 0 or not (name := split_columns.recognised_id(ids)):
            return self
        group = ids.pop(name)
        spare = tuple(index for index in self.spare if index != group)
        return replace(self, group=group, ids=tuple(ids.values()), spare=spare)

    def group_warnings(self, options: ListOptions) -> list[str]:
        return split_columns.warnings(cell(self.header, self.group), options)


def as_trained(options: ListOptionsT, header: list[str], rows: Rows) -> ListOptionsT:
    """Selects the columns that the model was trained on, where a table has them."""
    if not options.trained:
        return options
    numbers = [str(number + 1) for number in range(len(rows[0][1]) if rows else 0)]
    # A number means the same column only in a table of the same shape.
    is_alike = (header or numbers) == options.trained.columns
    present = {*header, *numbers} if is_alike else set(header)
    chosen = options.as_trained(("text_column", "image_column", "label_column"), present)
    chosen = chosen.as_trained(["missing_labels"])
    return chosen.as_trained(["label_separator"]) if chosen.label_column != options.label_column else chosen


def find_columns(
    table: Table, display_name: str, column: InputColumn, options: ListOptions, unlabelled: bool
) -> Columns:
    """Finds a table's header and the role of each column.

    Args:
        table: The rows, as `read_table` returns them.
        display_name: The file's name in messages.
        column: How to recognise the input column.
        options: The label, split and group columns that the user selected.
        unlabelled: Whether the label column may be missing.

    Returns:
        The columns, and the rows of data.
    """
    header = table.header
    rows = table.rows
    pattern = column.pattern
    commented: Rows = []
    if header is None:
        header, rows, commented = split_header(rows, column, options.label_column)
    if not rows and commented:  # every name may start with "#"; if not, no file is found
        rows = commented
        commented = []
    if not rows:
        raise RegraftError(
            f"{display_name} lists no {column.role}s. Write one on each line, like: {column.example}"
        )
    if not header:
        rows = _align_rows(rows, pattern)
    elif all(
        len(cells) == len(header) + 1 and cells[-1] and cells[0].isdecimal() for _, cells in rows[:SAMPLE]
    ):
        header = ["", *header]  # R gives its row numbers no name
    names = [key(name) for name in header]
    sample = list(spread_rows(rows))
    width = max(len(header), *map(len, sample))
    # A column that the sample finds empty may still say "test" on a few rows.
    values = [
        _non_empty(sample, index) or _non_empty((row[1] for row in rows), index) for index in range(width)
    ]
    choices = _choices(header, width)

    def resolve(flag: str, name: str | None) -> int | None:
        if name is None:
            return None
        if name in header or (key(name) and key(name) in names):
            return header.index(name) if name in header else names.index(key(name))
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        if name == "none" and flag in ("split", "group"):
            return -1
        raise RegraftError(f'{display_name} has no column "{name}". Give --{flag}-column one of: {choices}.')

    label_column, *more_names = _named_labels(options, header, display_name)
    more_labels = tuple(resolve("label", name) or 0 for name in more_names)
    more_inputs = tuple(resolve(column.role, name) or 0 for name in column.more)
    chosen = {"input": resolve(column.role, column.selected), "label": resolve("label", label_column)}
    for role in ("split", "group"):
        chosen[role] = resolve(role, getattr(options, f"{role}_column"))

    classes: tuple[int, ...] = ()

    def unused() -> list[int]:
        row_numbers = names[:1] in ([""], ["unnamed0"]) and _are_row_numbers(values[0])
        taken = {*chosen.values(), *classes, *more_labels, *more_inputs}
        return [p for p in range(1 if row_numbers else 0, width) if values[p] and p not in taken]

    def match_header(role: str, usual: tuple[str, ...], among: list[int]) -> None:
        if chosen[role] is None:
            chosen[role] = next((p for name in usual for p in among if cell(names, p) == name), None)

    matching = [p for p in unused() if 2 * sum(1 for v in values[p] if pattern.search(v)) > len(values[p])]
    match_header("input", column.headers, matching or unused())
    if chosen["label"] is None:
        classes = one_hot.find(
            header, sample, [p for p in unused() if not split_columns.is_flag(cell(header, p))]
        )
        chosen |= {"label": -1} if classes else {}
    match_header("label", LABEL_HEADERS, unused() + [index for index in range(width) if not values[index]])
    possible_splits = [
        p for p in unused() if cell(names, p) != "set" or split_columns.holds_splits(values[p])
    ]
    match_header("split", split_columns.SPLIT_NAMES, possible_splits)
    if chosen["split"] is None and len(unused()) > [chosen["input"], chosen["label"]].count(None):
        flag = split_columns.flag_among([cell(header, p) for p in unused()], display_name)
        chosen["split"] = header.index(flag) if flag else None
    if chosen["split"] is None and len(unused()) > [chosen["input"], chosen["label"]].count(None):
        chosen["split"] = next(
            (index for index in unused() if split_columns.holds_splits(values[index])), None
        )
    if chosen["input"] is None:
        chosen["input"] = next((p for p in (matching or unused()) if p in unused()), None)
    if len(unused()) > (chosen["label"] is None):
        match_header("group", split_columns.GROUP_NAMES, unused())
    # A row number, as pandas writes one, is no label.
    spare = [p for p in unused() if not _are_row_numbers([cell(row, p) for _, row in rows[:SAMPLE]])]
    if chosen["label"] is None:
        rest = [p for p in spare or unused() if p < len(header) or not header]
        if len(rest) == 1 or (rest and not header):
            chosen["label"] = next((index for index in rest if index > (chosen["input"] or 0)), rest[-1])
    if chosen["input"] is None or (chosen["label"] is None and not unlabelled):
        raise RegraftError(
            why_no_label(f"{display_name} ({table.about})", header, width, column.role, options)
        )
    indices = [-1 if index is None else index for index in chosen.values()]
    input_index, label, split, group = indices
    end = len(header) or (None if options.label_column else max(indices) + 1)
    end = None if header and table.is_sheet else end
    spare = [p for p in spare if p not in indices]
    columns = Columns(
        header, rows, input_index, label, split, group, end, commented, tuple(spare), (), classes
    )
    columns = replace(columns, more_labels=more_labels, more_inputs=more_inputs)
    places = {columns.name_of(index): index for index in reversed(range(width))}
    by_name = {name: [cell(cells, places[name]) for cells in sample] for name in reversed(places)}
    kept = kept_columns.chosen(by_name, options, list(map(columns.name_of, columns.inputs)))
    columns = replace(columns, kept={name: places[own] for name, own in kept.items()})
    if options.group_column == "none":
        return columns
    ids = (p for p in unused() if _ID_HEADER.search(cell(header, p)) and _varies_in_a_class(columns, p))
    return replace(columns, ids=tuple(ids))


def _named_labels(options: ListOptions, header: list[str], display_name: str) -> Sequence[str | None]:
    """Returns the columns that --label-column names, with commas between them."""
    name = options.label_column
    if not name or "," not in name or key(name) in map(key, header):
        return [name]
    if options.multi_label is False:
        raise RegraftError(f"--label-column names several columns of {display_name}. Give --multi-label.")
    return [part.strip() for part in name.split(",")]


def why_no_label(subject: str, header: list[str], width: int, input_role: str, options: ListOptions) -> str:
    return (
        f"{subject} has no obvious label column. Its columns are: {_choices(header, width)}.\n"
        f"Name them with --{input_role}-column and --label-column, or the separator with --separator."
    ) + ("" if options.multi_label else f"\n{ADVICE}")


def _choices(header: list[str], width: int) -> str:
    return join_first((name for name in header if name), 20) or f"1 to {width}, with no header"


def _varies_in_a_class(columns: Columns, index: int) -> bool:
    """Returns whether a column is more than another name for the label, as class_id is."""
    first: dict[str, str] = {}
    pairs = ((columns.label_of(cells), cell(cells, index)) for _, cells in columns.rows)
    return any(first.setdefault(label, text) != text for label, text in pairs)


def _non_empty(rows: Iterable[list[str]], index: int) -> list[str]:
    return list(itertools.islice(filter(None, (cell(cells, index) for cells in rows)), 100 * SAMPLE))


def _are_row_numbers(values: list[str]) -> bool:
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def _align_rows(rows: Rows, pattern: re.Pattern[str]) -> Rows:
    """Adds an empty split to the rows that lack one, as AutoML's leading split is optional in each row."""
    if not any(
        len(cells) > 1 and split_columns.holds_splits(cells[:1]) and pattern.search(cells[1])
        for _, cells in rows
    ):
        return rows
    return spooled((line, ["", *cells] if pattern.search(cells[0]) else cells) for line, cells in rows)
