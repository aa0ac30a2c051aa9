"""For each task, a little data and the settings of a quick run on it."""

import base64

from support.pictures import write_classes
from support.tiny_bert import colour_rows, write_one_block, write_rows
from support.tiny_entities import write_entities
from support.tiny_models import write_checkpoint
from support.tiny_texts import write_encoder, write_texts

EXAMPLES = 60


def images(root):
    data = write_classes(root / "photos", {"red": EXAMPLES // 2, "green": EXAMPLES // 2})
    instance = {"b64": base64.b64encode((data / "red/000.png").read_bytes()).decode()}
    return data, write_checkpoint(root / "vit", "vit"), "features", str(data / "red/000.png"), instance


def questions(root):
    rows = colour_rows(EXAMPLES)
    argument = str(write_rows(root / "one.jsonl", rows[1:2]))
    return write_rows(root / "q.jsonl", rows), write_one_block(root / "bert"), "fine-tune", argument, rows[1]


def texts(root):
    return (
        write_texts(root / "a.csv", EXAMPLES),
        write_encoder(root / "bert"),
        "fine-tune",
        "a red hat",
        "a red hat",
    )


def entities(root):
    data = write_entities(root / "a.jsonl", EXAMPLES)
    return data, write_encoder(root / "bert"), "fine-tune", "a red hat", "a red hat"


def signs(root):
    numbers = [n - EXAMPLES / 2 + 0.5 for n in range(EXAMPLES)]
    (root / "a.numbers").write_text("".join(f"{n} {'positive' if n > 0 else 'negative'}\n" for n in numbers))
    return root / "a.numbers", "slope", "scratch", "-2.5", -2.5


# Each gives data, a model, a mode, and one input both as a command's argument and as a request's instance.
SAMPLES = {"images": images, "qa": questions, "text": texts, "entities": entities, "signs": signs}
