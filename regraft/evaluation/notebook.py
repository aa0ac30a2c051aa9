"""How results show in a notebook, which has styles of its own for tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from regraft import storage
from regraft.escaping import printable
from regraft.evaluation import html
from regraft.evaluation.leaderboard import Leaderboard
from regraft.evaluation.metrics import headline


def render(
    lines: Iterable[str] = (),
    table: Sequence[Sequence[object]] = (),
    board: Leaderboard | None = None,
    page: str = "",
) -> str:
    """Returns HTML with some lines, of which the first is bold, and whichever else is given.

    Args:
        lines: Plain text.
        table: A header, and then rows.
        board: A run's candidates.
        page: A whole page, which gets a frame so that its styles stay its own.
    """
    values = {"lines": list(lines), "table": table, "board": board, "page": page}
    return printable(html.render("regraft.evaluation", "notebook.html", **values))


def of_run(
    metrics: dict[str, Any], verdict: dict[str, Any] | None, board: Leaderboard | None, report: str
) -> str | None:
    """Returns a score with its report, or None if there is none yet."""
    if not (metrics and storage.is_file(report)):
        return None
    lines = headline(metrics, "Scored:").splitlines()
    lines += [f"Verdict: {verdict['outcome']}", *verdict["reasons"]] if verdict else []
    return render(lines, board=board, page=storage.read_bytes(report).decode())
