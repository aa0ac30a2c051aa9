"""Answers questions with PyTorch Transformers, and abstains where the first token scores higher.

Usage: python torch_answers.py MODEL QUESTIONS.jsonl
"""

import json
import sys

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

BATCH, LONGEST_ANSWER = 8, 30
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForQuestionAnswering.from_pretrained(sys.argv[1]).eval()
with open(sys.argv[2]) as file:
    rows = list(map(json.loads, file))
encoded = tokenizer(
    [row["question"].lstrip() for row in rows],
    [row["context"] for row in rows],
    truncation="only_second",
    max_length=384,
    stride=128,
    return_overflowing_tokens=True,
    return_offsets_mapping=True,
)
spans: list[list[tuple[float, str]]] = [[] for _ in rows]
nulls: list[list[float]] = [[] for _ in rows]
order = sorted(range(len(encoded["input_ids"])), key=lambda n: len(encoded["input_ids"][n]))
for at in range(0, len(order), BATCH):
    batch = order[at : at + BATCH]
    with torch.inference_mode():
        logits = model(
            **tokenizer.pad({"input_ids": [encoded["input_ids"][n] for n in batch]}, return_tensors="pt")
        )
    for window, starts, ends in zip(batch, logits.start_logits, logits.end_logits, strict=True):
        number, offsets = encoded["overflow_to_sample_mapping"][window], encoded["offset_mapping"][window]
        inside = [n for n, part in enumerate(encoded.sequence_ids(window)) if part == 1]
        scores = starts[inside, None] + ends[None, inside]
        allowed = torch.ones_like(scores).triu().tril(LONGEST_ANSWER - 1).bool()
        first, last = divmod(int(scores.masked_fill(~allowed, -1e9).argmax()), len(inside))
        text = rows[number]["context"][offsets[inside[first]][0] : offsets[inside[last]][1]]
        spans[number].append((float(scores[first, last]), text))
        nulls[number].append(float(starts[0] + ends[0]))
best = [max([*found, (min(null), "")]) for found, null in zip(spans, nulls, strict=True)]
print(json.dumps({row["id"]: text for row, (_, text) in zip(rows, best, strict=True)}))
