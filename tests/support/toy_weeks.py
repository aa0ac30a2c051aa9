"""Weeks of retraining through the real steps, with toy models of any chosen quality and no training."""

import json
import uuid
from pathlib import Path

from regraft import RegraftError, registry
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.model_card import Epoch, Lineage, ModelCard, Provenance, Score
from regraft.progress import FAILURE_VARIABLE
from regraft.records.manifest import Manifest
from regraft.settings import GateOptions
from regraft.steps._context import forget_failure, reported
from regraft.steps.check_changes import check_changes
from regraft.steps.conclude import conclude
from regraft.steps.evaluate import evaluate
from regraft.steps.promote import promote
from regraft.tasks import TASKS, task_named
from regraft.tasks.settings import TaskSettings

TOY = Path(__file__).parent / "toy_task"


def register(patch):
    patch.syspath_prepend(TOY)
    patch.setitem(TASKS, "signs", "signs")


def write_numbers(path, count=400, sign=1):
    """Evenly from -50 to 50, so that moving a model's border by 1 costs about a point."""
    numbers = [round(100 * (n + 0.5) / count - 50, 4) for n in range(count)]
    path.write_text("".join(f"{n} {'positive' if sign * n > 0 else 'negative'}\n" for n in numbers))
    return path


def write_records(data, folder, split_seed=0):
    task, options = task_named("signs"), TaskSettings(split="30/20/50", split_seed=split_seed)
    task.preprocess(task.list_data(str(data), "", "", TaskSettings()), str(folder), options, True)
    return str(folder)


def write_model(folder, records, border=0, ancestor="", slope=1):
    manifest, examples = Manifest.read(records), ExampleIndex.read(records)
    made_from = Provenance(
        data_fingerprint=manifest.fingerprint,
        checkpoint="",
        checkpoint_fingerprint="",
        seed=0,
        settings={"preprocess": manifest.settings, "fine_tune": {"border": border}},
    )
    history = [Epoch(epoch=0, steps=0, train_loss=None, validation=Score(value=1, loss=0))]
    lineage = Lineage.inherited(ancestor).add(examples.digests("train"), examples.digests("validation"))
    lineage.write(str(folder))
    ModelCard(
        task="signs",
        labels=["negative", "positive"],
        network={"slope": slope, "border": border},
        made_from=made_from,
        history=history,
        best_epoch=0,
        measure="accuracy",
    ).write(str(folder))
    return str(folder)


class Weeks:
    def __init__(self, root, patch, models=""):
        register(patch)
        patch.setenv(FAILURE_VARIABLE, str(root / "failure.txt"))
        self.root, self.out, self.models = root, root / "out", models or root / "models"
        self.registry = registry.named(str(self.models))

    def run(self, border=0, rows=400, seed=0, max_shrink=0.2, sign=1, corrections=(), mlflow="", **gate):
        """Takes the gated graph's steps in its order, and returns the verdict that they leave.

        With a `sign` of -1 the two classes have traded names, and the model has learnt that.
        """
        run, steps = uuid.uuid4().hex, self.root / "steps"
        settings = f"border={border}\nseed={seed}"
        forget_failure()
        try:
            with reported("steps"):
                records = write_records(write_numbers(self.root / "a.numbers", rows, sign), steps / "records")
                Corrections(corrections=corrections).write(records)
                if check_changes(records, self.registry, "base", settings, max_shrink, run):
                    model = write_model(steps / "model", records, border, slope=sign)
                    scores = str(steps / "scores")
                    evaluate(model, records, scores)
                    options = GateOptions(**gate)
                    arguments = {"checkpoint": "base", "settings": settings, "run": run}
                    promote(model, records, scores, self.registry, options, **arguments)
        except RegraftError:
            pass
        try:
            conclude(str(self.models), run, str(self.out), mlflow)
            failed = False
        except RegraftError:
            failed = True
        verdict = json.loads((self.out / "verdict.json").read_text())
        assert failed == (verdict["outcome"] == "stopped")
        return verdict | {"text": " ".join(verdict["reasons"])}

    def current_border(self):
        return ModelCard.read(self.registry.current_model()).network["border"]
