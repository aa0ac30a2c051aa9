"""leaderboard.json and leaderboard.csv: every candidate that a run tried, and which it chose."""

from collections.abc import Iterable
from typing import ClassVar, Self

from regraft import progress, storage
from regraft.escaping import write_csv
from regraft.storage.documents import Document, Value

TABLE = "leaderboard.csv"


class Cost(Value):
    seconds: float = 0  # to make it
    size_mb: float = 0  # of its weights
    latency_ms: float = 0  # for each input, in batches, on the machine that made it

    def describe(self) -> str:
        took = progress.duration(self.seconds)
        return f"{self.size_mb:,.1f} MB, {self.latency_ms:,.1f} ms an input, trained in {took}"


class Candidate(Cost):
    candidate: str
    score: float | None  # the run's measure, from 0 to 1
    scored_on: str
    outcome: str = ""  # against the one that was held before it
    chosen: bool = False

    def line(self) -> str:
        if self.score is None:
            return f"{self.candidate}: no score"
        outcome = f"; {self.outcome}" if self.outcome else ""
        return f"{self.candidate}: {self.score:.4f} on {self.scored_on}{outcome}"


class Leaderboard(Document):
    FILE: ClassVar[str] = "leaderboard.json"
    HOLDS: ClassVar[str] = "a leaderboard"

    candidates: list[Candidate] = []  # noqa: RUF012  (pydantic copies it)
    passed_over: list[str] = []  # noqa: RUF012  (why others were not tried, or failed)

    @classmethod
    def beside(cls, folder: str) -> Self:
        """Reads that of a model or of features. It is empty for one that has none."""
        return cls.read(folder) if folder and cls.is_in(folder) else cls()

    def winner(self) -> Candidate | None:
        return next((one for one in self.candidates if one.chosen), None)

    def plus(self, added: Iterable[Candidate]) -> Self:
        """Shows and adds some candidates. The last that is `chosen` takes that from all the others."""
        candidates = list(self.candidates)
        for new in added:
            progress.note(new.line())
            candidates = [
                old.model_copy(update={"chosen": old.chosen and not new.chosen}) for old in candidates
            ]
            candidates.append(new)
        return self.model_copy(update={"candidates": candidates})

    def passing_over(self, name: str, why: str) -> Self:
        progress.note(sentence := f"Passed over {name}: {why}")
        return self.model_copy(update={"passed_over": [*self.passed_over, sentence]})

    def cost(self) -> Cost | None:
        """Returns the winner's size and latency, with the time that all the candidates took."""
        winner = self.winner()
        seconds = sum(one.seconds for one in self.candidates)
        return winner and Cost(seconds=seconds, size_mb=winner.size_mb, latency_ms=winner.latency_ms)

    def _repr_html_(self) -> str:
        from regraft.evaluation import notebook

        return notebook.render(board=self)

    def write_table(self, folder: str) -> None:
        header = "candidate", "score", "seconds", "size_mb", "latency_ms", "chosen", "scored_on", "outcome"
        rows = (
            (
                one.candidate,
                "" if one.score is None else round(one.score, 6),
                *map(round, (one.seconds, one.size_mb, one.latency_ms), (1, 2, 3)),
                str(one.chosen).lower(),
                one.scored_on,
                one.outcome,
            )
            for one in self.candidates
        )
        with storage.open_write(f"{folder}/{TABLE}") as file:
            write_csv(file, header, rows)
