"""Accuracy against time for each backbone, and RoBERTa's F1 beside that of PyTorch Transformers.

Usage: python benchmarks/backbones.py DATA OUT [--preset fast] [--models NAME ...] [--torch PYTHON]
DATA holds trashnet and squad. The questions are answered only if --torch is given.
"""

import argparse
import json
import shutil
from pathlib import Path

from measuring import REGRAFT, measure

from regraft.checkpoints import locate
from regraft.tasks.qa import evaluate
from regraft.tasks.qa.data import squad

MODELS = (
    "facebook/dinov2-small",  # the default, to which the times are compared
    *("microsoft/resnet-50", "google/siglip-base-patch16-224", "facebook/dinov2-base"),
    *("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224"),
)
READER, QUESTIONS = "deepset/roberta-base-squad2", 1000


def print_images(data: Path, out: Path, models: list[str], preset: str) -> None:
    times = []
    for name in models:
        locate.locate(name)  # so that the download is not timed
        shutil.rmtree(run := out / name.replace("/", "--"), ignore_errors=True)
        flags = "--model", name, "--mode", "features", "--preset", preset
        done = measure(REGRAFT, "run", data / "trashnet", *flags, "--out", run)
        times.append(done.seconds)
        scores, card = (json.loads((run / n).read_text()) for n in ("metrics.json", "model/model.json"))
        print(
            f"| `{name}` | {card['network']['preprocessing']['size']} px | {scores['accuracy']:.1%} | "
            f"{done.seconds:.0f} s | {done.seconds / times[0]:.1f} | {done.megabytes / 1024:.1f} GB |",
            flush=True,
        )


def print_questions(data: Path, out: Path, torch: Path) -> None:
    every = squad.read(str(data / "squad/dev-v2.0-half.json"), "dev")
    questions = [every[n * len(every) // QUESTIONS] for n in range(QUESTIONS)]
    rows = (
        {
            "id": q.id,
            "question": q.question,
            "context": q.context,
            "answers": [{"text": a.text, "answer_start": a.start} for a in q.answers or ()],
        }
        for q in questions
    )
    (file := out / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = measure(REGRAFT, "evaluate", READER, file, "--out", out / "scores")
    ours = json.loads((out / "scores/predictions.json").read_text())
    baseline = measure(torch, Path(__file__).with_name("baselines") / "torch_answers.py", READER, file)
    theirs = baseline.result()
    for name, answers, run in (("Regraft", ours, done), ("PyTorch", theirs, baseline)):
        scores = evaluate.score(answers, questions)
        print(f"{name}: exact match {scores['exact_match']:.2f}, F1 {scores['f1']:.2f}, {run.seconds:.0f} s")
    print(
        f"{sum(ours.get(key) == text for key, text in theirs.items())} of {len(theirs)} answers are the same"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--models", nargs="*", default=list(MODELS))
    parser.add_argument("--torch", type=Path)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    if given.torch:
        print_questions(given.data, given.out, given.torch)
    print_images(given.data, given.out, given.models, given.preset)


if __name__ == "__main__":
    main()
