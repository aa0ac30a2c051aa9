"""Refuses an account in which too much was rejected, or whose splits cannot be trained on."""

import collections
import itertools
import math

from regraft.data import label_sets
from regraft.data.accounting import Account
from regraft.data.label_sets import JOINER
from regraft.data.reasons import Code
from regraft.data.splits import SPLITS, TRAIN, shares
from regraft.errors import RegraftError, join_first
from regraft.settings import RecordOptions
from regraft.settings.data import DoubtKind
from regraft.spool import sorted_on_disk


def refuse_too_many_rejections(account: Account, max_rejected: float, full_list: str) -> None:
    """Raises if over `max_rejected` of the rows, or of a class, were rejected. `full_list` lists them."""

    def is_over(count: int, rows: int) -> bool:
        return count > max(1, max_rejected * rows + 1e-9)

    count = len(account.faults)
    if is_over(count, account.rows) or count == account.rows:
        what = f"{count:,} of {account.rows:,} rows were rejected"
        shown = list(account.faults[:10])
    else:
        written = sum((totals.per_label for totals in account.totals.values()), collections.Counter[str]())
        sizes = {label: (lost, lost + written[label]) for label, lost in account.rejected_per_class.items()}
        if not (classes := {label: size for label, size in sorted(sizes.items()) if is_over(*size)}):
            return
        counts = join_first(f'{lost:,} of {rows:,} "{label}"' for label, (lost, rows) in classes.items())
        what = f"Of some classes, too many rows were rejected: {counts}"
        theirs = (item for item in account.faults if {item.label, *item.label.split(JOINER)} & {*classes})
        shown = list(itertools.islice(theirs, 10))
    examples = "".join(f"  {item.line()}\n" for item in shown)
    first = f". The first is {shown[0].line()}" if shown else ""
    listed = f":\n{examples}All are listed in {full_list}" if full_list else first
    raise RegraftError(
        f"{what}, over the limit of {max_rejected * 100:g}%{listed}.\n"
        f"Fix or remove them, or raise --max-rejected.{_advice_on_labels(account)}"
    )


def _advice_on_labels(account: Account) -> str:
    codes = Code.NO_LABEL, Code.SEVERAL_LABELS, Code.CONFLICTING_LABELS
    is_likely = 2 * sum(account.reasons[code] for code in codes) > len(account.faults)
    return f"\n{label_sets.ADVICE}" if is_likely and not account.multi_label else ""


def refuse_untrainable(account: Account, options: RecordOptions) -> None:
    """Raises if the train, validation or test split is empty."""
    needed_splits = [TRAIN] if account.cross_validated else SPLITS
    if not (empty := [name for name in needed_splits if not account.splits.get(name)]):
        return
    if account.separation.leaks.left_out > len(account.splits[TRAIN]):
        raise RegraftError(
            f"The {' and the '.join(empty)} split came out empty, as {account.separation.leaks.left_out:,} "
            "examples are twins of held-out ones, and were left out.\nGive all the data as DATA, to be split "
            f"with its twins together. To score on twins all the same, give --allow {DoubtKind.TWINS}."
        )
    for copy in account.duplicates:
        if (copy.split or TRAIN) in empty and (kept := copy.original) and kept.split not in ("", copy.split):
            raise RegraftError(
                f"The {copy.split or TRAIN} data is all in the {kept.split} data too, and an example counts "
                "in only one split.\nGive it once; a split left out is carved from the training data."
            )
    # With this many, the chance that a split stays empty is under 1%.
    needed = math.ceil(5 / min(shares(options.percentages).values()))
    cause = f"the {' and the '.join(empty)} split came out empty"
    grouped = (row.group for members in account.splits.values() for row in members if row.group)
    if groups := sum(1 for _ in itertools.groupby(sorted_on_disk(grouped))):
        raise RegraftError(
            f"With {groups:,} groups or passages, {cause}.\n"
            f"Each goes whole into one split, so --split {options.percentages} needs about {needed:,}. "
            "Add data, or try --split 60/20/20 or another --split-seed. If the examples of a group are "
            "not alike, give --group-column none."
        )
    raise RegraftError(
        f"With {account.written:,} usable examples, {cause}.\n"
        f"Splits go by a hash of each example, so --split {options.percentages} needs about "
        f"{max(needed, 2 * account.written):,}. Add data, or hold out more with --split 60/20/20."
    )
