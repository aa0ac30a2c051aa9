"""Shows a run's events: live on a terminal or in a notebook, as plain lines elsewhere."""

import contextlib
import html
import sys
import textwrap
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from regraft import progress
from regraft.progress import LINE_EVERY_SECONDS, Event, duration


@contextlib.contextmanager
def display(quiet: bool = False, indent: str = "  ") -> Iterator[Callable[[Event], None]]:
    """Yields a function to call with each event."""
    in_notebook = Console().is_jupyter and not quiet
    # A notebook paints standard error red.
    file = sys.stdout if in_notebook else progress.stream()
    console = Console(file=file, quiet=quiet, markup=False, highlight=False, emoji=False, force_jupyter=False)
    if in_notebook:
        with contextlib.closing(_NotebookDisplay(console, indent)) as show:
            yield show
        return
    if not console.is_interactive:
        yield _PlainDisplay(console, indent)
        return
    description = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), TimeElapsedColumn(), BarColumn(20), description
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:
        yield _LiveDisplay(bars, indent)


@contextlib.contextmanager
def show_progress(quiet: bool = False, notes: bool = True) -> Iterator[None]:
    """Shows the progress of the work that this process does itself."""
    with (
        display(quiet, indent="") as show,
        progress.redirect_events(lambda event: show(event) if notes or event.kind != "note" else None),
    ):
        yield


class _PlainDisplay:
    def __init__(self, console: Console, indent: str) -> None:
        self._console = console
        self._indent = indent
        self._step = "Working"
        self._printed = time.monotonic()

    def _print(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def __call__(self, event: Event) -> None:
        if event.kind == "started":
            self._step = event.text
            self._print(event.text, "bold")
        elif event.kind == "reused":
            self._print(f"{event.text}: reused from an earlier run", "dim")
        elif event.kind == "note":
            self._print(textwrap.indent(event.text, self._indent))
        elif event.kind == "finished":
            self._print(f"  done in {duration(event.seconds or 0)}", "green")
        if event.kind == "progress":
            self._progress(event)
        else:
            self._printed = time.monotonic()

    def _progress(self, event: Event) -> None:
        if time.monotonic() - self._printed >= LINE_EVERY_SECONDS:
            self._print(self._indent + event.line())
            self._printed = time.monotonic()


class _NotebookDisplay(_PlainDisplay):
    """Keeps one bar above the lines."""

    def __init__(self, console: Console, indent: str) -> None:
        from IPython.display import display

        super().__init__(console, indent)
        self._bar = display({"text/plain": ""}, raw=True, display_id=True)

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        if event.kind == "started":
            self._show("", event.text)

    def _progress(self, event: Event) -> None:
        self._show(f' max="{event.total}" value="{event.done}"' * bool(event.total), event.line())

    def _show(self, attributes: str, text: str) -> None:
        bar = f"<progress{attributes}></progress> {html.escape(text)}"
        self._bar.update({"text/html": bar, "text/plain": text}, raw=True)

    def close(self) -> None:
        self._bar.update({"text/plain": ""}, raw=True)


class _LiveDisplay(_PlainDisplay):
    def __init__(self, bars: Progress, indent: str) -> None:
        super().__init__(bars.console, indent)
        self._bars = bars
        self._bar = bars.add_task("Starting", total=None)

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        if event.kind == "started":
            self._show_spinner()

    def _show_spinner(self) -> None:
        # Only a new bar can have an unknown total. It takes over the elapsed time.
        start_time = self._bars.tasks[0].start_time
        self._bars.remove_task(self._bar)
        self._bar = self._bars.add_task(self._step, total=None)
        self._bars.tasks[0].start_time = start_time

    def _progress(self, event: Event) -> None:
        if not event.total:
            self._bars.update(self._bar, description=event.line())
        elif event.done >= event.total:
            self._show_spinner()
        else:
            self._bars.update(self._bar, description=event.line(), completed=event.done, total=event.total)
