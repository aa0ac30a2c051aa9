"""FastAPI around Transformers' pipeline. Usage: python torch_server.py MODEL CLASSES PORT"""

import sys

import fastapi
import transformers
import uvicorn

name, classes, port = sys.argv[1:]
# The head is untrained, which costs the same.
model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=int(classes))
classify = transformers.pipeline("text-classification", model, tokenizer=name)
app = fastapi.FastAPI()


@app.get("/health")
def health() -> dict:
    return {"status": "ready"}


@app.post("/predict")
def predict(request: dict) -> dict:
    return {"predictions": classify(request["instances"])}


uvicorn.run(app, port=int(port), log_level="warning")
