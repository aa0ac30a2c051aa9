"""One epoch of a token classifier with PyTorch Transformers, each batch padded to its longest sentence.

Like Regraft, it leaves the word embeddings frozen, and has batches of 16 and the same learning rate.

Usage: python torch_entities.py MODEL TRAIN.tsv VALIDATION.tsv SEED
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from seqeval.metrics import f1_score


def sentences(path: str) -> list[list[list[str]]]:
    return [
        [line.split("\t") for line in part.splitlines()]
        for part in Path(path).read_text().strip().split("\n\n")
    ]


def encoded(sentence: list[list[str]]) -> dict[str, Any]:
    tokens = tokenizer([word for word, _ in sentence], is_split_into_words=True, truncation=True)
    words = tokens.word_ids()
    firsts = [word if word != before else None for before, word in zip([None, *words], words, strict=False)]
    return dict(tokens, labels=[-100 if word is None else tags.index(sentence[word][1]) for word in firsts])


torch.manual_seed(int(sys.argv[4]))
name = sys.argv[1]
train, validation = map(sentences, sys.argv[2:4])
tags = sorted({tag for sentence in train for _, tag in sentence})
tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
model = transformers.AutoModelForTokenClassification.from_pretrained(name, num_labels=len(tags)).train()
model.get_input_embeddings().requires_grad_(False)
collate = transformers.DataCollatorForTokenClassification(tokenizer)
batches = torch.utils.data.DataLoader(list(map(encoded, train)), 16, shuffle=True, collate_fn=collate)
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)
schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))

began = 0.0
for batch in batches:
    model(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    began = began or time.monotonic()
seconds = time.monotonic() - began

model.eval()
expected = []
given = []
with torch.no_grad():
    for batch in torch.utils.data.DataLoader(list(map(encoded, validation)), 8, collate_fn=collate):
        for labels, numbers in zip(batch["labels"], model(**batch).logits.argmax(-1), strict=True):
            expected.append([tags[number] for number in labels[labels >= 0]])
            given.append([tags[number] for number in numbers[labels >= 0]])
print(json.dumps({"seconds": seconds, "f1": f1_score(expected, given)}))
