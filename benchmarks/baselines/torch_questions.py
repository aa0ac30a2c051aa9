"""One epoch of MiniLM with PyTorch Transformers, each batch padded to its longest window.

Usage: python torch_questions.py QUESTIONS.jsonl
"""

import json
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, DataCollatorWithPadding

NAME = "sentence-transformers/all-MiniLM-L6-v2"
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForQuestionAnswering.from_pretrained(NAME).train()
with open(sys.argv[1]) as file:
    rows = list(map(json.loads, file))
encoded = tokenizer(
    [row["question"] for row in rows],
    [row["context"] for row in rows],
    truncation="only_second",
    max_length=384,
    stride=128,
    return_overflowing_tokens=True,
)
windows = []
for index, number in enumerate(encoded.pop("overflow_to_sample_mapping")):
    answer = rows[number]["answers"][0]
    ends = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
    start, end = (encoded.char_to_token(index, offset, 1) or 0 for offset in ends)
    window = {name: values[index] for name, values in encoded.items()}
    if not (start and end):
        start = end = 0
    windows.append(window | {"start_positions": start, "end_positions": end})
batches = torch.utils.data.DataLoader(
    windows, 12, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer)
)
optimizer = torch.optim.AdamW(model.parameters(), 3e-5, fused=True)


def step(batch: Any) -> None:
    model(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


step(next(iter(batches)))
began = time.monotonic()
for batch in batches:
    step(batch)
print(json.dumps({"seconds": time.monotonic() - began, "windows": len(windows)}))
