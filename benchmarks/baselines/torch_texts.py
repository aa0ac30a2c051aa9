"""One epoch of MiniLM with PyTorch Transformers, each batch padded to its longest text.

Like Regraft, it leaves the word embeddings frozen, which spares it half of the optimizer's work.

Usage: python torch_texts.py TEXTS.csv
"""

import csv
import json
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

NAME = "sentence-transformers/all-MiniLM-L6-v2"

torch.manual_seed(0)
with open(sys.argv[1], newline="", encoding="utf-8") as file:
    rows = list(csv.reader(file))[1:]
labels, tokenizer = sorted({label for _, label in rows}), AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(labels)).train()
model.get_input_embeddings().requires_grad_(False)
examples = [
    dict(tokenizer(text, truncation=True, max_length=256), labels=labels.index(label)) for text, label in rows
]
batches = torch.utils.data.DataLoader(
    examples, 32, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer)
)
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)


def step(batch: Any) -> None:
    model(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.step()
    optimizer.zero_grad()


step(next(iter(batches)))
began = time.monotonic()
for batch in batches:
    step(batch)
print(json.dumps({"seconds": time.monotonic() - began, "texts": len(examples)}))
