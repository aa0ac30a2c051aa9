"""AutoGluon MultiModal with its medium_quality preset, which is the one that suits a CPU.

Usage: python autogluon_fit.py EXAMPLES.json FOLDER SECONDS TEXT_MODEL
"""

import json
import sys

import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from sklearn.metrics import accuracy_score, f1_score

path, folder, seconds, text_model = sys.argv[1:]
table = pd.read_json(path, dtype=str)
train, validation, test = (
    table[table.split == split].drop(columns="split") for split in ("train", "validation", "test")
)
is_text = "text" in table
# Its augmentation of texts would download NLTK's data.
for_text = {"model.hf_text.checkpoint_name": text_model, "model.hf_text.text_trivial_aug_maxscale": 0}
predictor = MultiModalPredictor(label="label", path=folder, presets="medium_quality", eval_metric="accuracy")
predictor.fit(
    train,
    tuning_data=validation,
    time_limit=int(seconds),
    column_types={"text": "text"} if is_text else {"image": "image_path"},
    hyperparameters=for_text if is_text else {},
)
answers = predictor.predict(test.drop(columns="label"))
scores = {
    "examples": len(test),
    "accuracy": accuracy_score(test.label, answers),
    "macro_f1": f1_score(test.label, answers, average="macro"),
}
print(json.dumps(scores))
