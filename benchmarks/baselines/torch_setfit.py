"""Times some of SetFit's steps on Banking77, and works out how long its training would take.

    .venv-torch/bin/python benchmarks/baselines/torch_setfit.py TRAIN_CSV

As in SetFit's paper, an example gives 20 pairs of its own class and 20 of others, which are trained on once,
in batches of 16, for the cosine to match. The library's default draws many times as many pairs.
"""

import csv
import random
import sys
import time

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-mpnet-base-v2"
PAIRS_PER_EXAMPLE = 40
BATCH = 16
TIMED_STEPS = 8


def main(path: str) -> None:
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    network = AutoModel.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-5)
    rng = random.Random(0)

    def embedded(batch: list[list[str]]) -> torch.Tensor:
        tokens = tokenizer([text for text, _ in batch], padding=True, return_tensors="pt")
        return (network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)

    times = []
    for _ in range(1 + TIMED_STEPS):
        times.append(time.monotonic())
        these, those = (rng.sample(rows, BATCH) for _ in range(2))
        alike = torch.tensor([float(one[1] == other[1]) for one, other in zip(these, those, strict=True)])
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(
            torch.cosine_similarity(embedded(these), embedded(those)), alike
        ).backward()
        optimizer.step()
    each = (time.monotonic() - times[1]) / TIMED_STEPS
    for count in (5, 10):
        steps = count * len({label for _, label in rows}) * PAIRS_PER_EXAMPLE // BATCH
        print(f"{count} a class: {steps:,} steps of {each:.2f} s, {steps * each:,.0f} s in all")


if __name__ == "__main__":
    main(sys.argv[1])
