"""Writes a model's or an export's tokenizer, which by itself makes of a raw text what Regraft does."""

import functools
import json
from pathlib import Path

from regraft import storage
from regraft.backbones.text.tokenizer import AS_SAVED, CONFIG, SAVED, SPECIAL_NAMES, STEPS_KEY, Tokenizer
from regraft.checkpoints import locate
from regraft.data.tables.table import clean
from regraft.errors import RegraftError
from regraft.tasks.text.value import tidied

# Kept for those who take vocab.txt and BERT's own tokenizer.
_CASING_KEYS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")


def write(
    tokenizer: Tokenizer, length: int, reach: int, prompt: str, has_segments: bool, folder: str
) -> None:
    """Writes tokenizer.json, and the settings with which Transformers runs it unchanged.

    The file truncates at `reach`, for networks that cut their own windows. Transformers does at `length`.
    """
    tokenizer.write(folder)
    # It would override the names below.
    Path(folder, SPECIAL_NAMES).unlink(missing_ok=True)
    steps = _steps(prompt)
    whole = tokenizer.standalone(steps)
    whole.enable_truncation(reach)
    whole.save(f"{folder}/{SAVED}", pretty=False)
    template = tokenizer.template
    special = {
        "cls": template.opening[0],
        "sep": template.closing,
        "pad": template.pad,
        "unk": tokenizer.unknown,
    }
    settings = {
        "tokenizer_class": AS_SAVED,
        "model_max_length": length,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "split_special_tokens": True,
        **{f"{use}_token": tokenizer.name_of(token) for use, token in special.items() if token >= 0},
        **{key: value for key, value in locate.read_json(folder, CONFIG).items() if key in _CASING_KEYS},
        STEPS_KEY: len(steps),
    }
    storage.write_bytes(f"{folder}/{CONFIG}", json.dumps(settings, indent=2).encode())


def _steps(prompt: str) -> list[dict]:
    return [*_tidying(), {"type": "Prepend", "prepend": prompt}] if prompt else _tidying()


@functools.cache
def _tidying() -> list[dict]:
    """Returns the normalizers that do what `tidied` does."""
    blanks = "".join(rf"\x{{{code:x}}}" for code in range(0x10000) if not clean(chr(code)))
    # What is all blank stays, as an added token may be.
    ends = rf"\A[{blanks}]++(?!\z)|(?<=[^{blanks}])[{blanks}]++\z"
    return [
        {"type": "Replace", "pattern": {"Regex": ends}, "content": ""},
        {"type": "Replace", "pattern": {"Regex": r"\r\n?"}, "content": "\n"},
    ]


def refuse_differences(tokenizer: Tokenizer, prompt: str, name: str) -> None:
    """Raises if the written tokenizer would give other tokens, as where it prompts added tokens too."""
    whole = tokenizer.standalone(_steps(prompt))
    for word in (*tokenizer.added_words(), "word"):
        text = f" A {word} in a text\r\n"
        (expected,) = tokenizer.encode([prompt + tidied(text)])
        if whole.encode(text, add_special_tokens=False).ids != expected.ids.tolist():
            steps = "strips a text and adds the prompt" if prompt else "strips a text"
            raise RegraftError(
                f"A {SAVED} that {steps} would give other tokens for {json.dumps(text)} than {name} does.\n"
                "What is shipped would not be what was scored, so use another model."
            )
