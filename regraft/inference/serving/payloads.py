"""Reads a request's body, and words its predictions. JSON is in the form of Vertex AI and of KServe's v1."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pydantic
import python_multipart
from pydantic.alias_generators import to_camel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from regraft.errors import RegraftError
from regraft.inference import answers
from regraft.inference.serving.deployment import Deployment
from regraft.settings.inference import MAX_TOP_K
from regraft.tasks.base import Inferred, Task

MAX_INSTANCES = 256
_DEFAULT_PREDICTIONS = 10  # as on Vertex AI
_EXPECTED = f'Send JSON like {{"instances": [...]}}, with 1 to {MAX_INSTANCES} instances, or a file.'


class RequestError(RegraftError):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Parameters(pydantic.BaseModel):
    """Those of Vertex AI's own classifiers. Any others are ignored."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, populate_by_name=True)

    max_predictions: int | None = pydantic.Field(None, ge=0)
    confidence_threshold: float | None = pydantic.Field(None, ge=0, le=1)


class Instance(NamedTuple):
    name: str  # in messages
    value: Any
    pixels: int


class Parsed(NamedTuple):
    instances: list[Instance]
    parameters: Parameters
    warnings: list[str]


def parse(task: Task, body: bytes, content_type: str, query: dict[str, str]) -> Parsed:
    """Takes JSON, a form with files, or one file. A form's fields and the URL's query are parameters too."""
    kind, options = parse_options_header(content_type)
    parameters: dict[str, Any] = dict(query)
    named: Iterable[tuple[str, Any]]
    if kind == b"multipart/form-data":
        named = _uploaded(task, _files_in_form(body, options.get(b"boundary"), parameters))
    elif "instances" in (
        fields := _json_object(body)
    ):  # curl calls everything a form, so the content decides
        named = _instances(task, fields["instances"])
        parameters |= fields["parameters"] if isinstance(fields.get("parameters"), dict) else {}
    else:
        named = _uploaded(task, [("the body", body)], f" {_EXPECTED}")
    named = itertools.islice(named, MAX_INSTANCES + 1)
    instances = [Instance(name, value, _reading(name, task.decoded_pixels, value)) for name, value in named]
    if not 1 <= len(instances) <= MAX_INSTANCES:
        raise RequestError(_EXPECTED)
    return Parsed(instances, *_valid(parameters))


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        return fields if isinstance(fields := json.loads(body), dict) else {}
    except (ValueError, RecursionError):
        return {}


def _valid(parameters: dict[str, Any]) -> tuple[Parameters, list[str]]:
    """A wrong parameter gets a warning and no error, since release 0.1 answered such requests."""
    try:
        return Parameters.model_validate(parameters), []
    except pydantic.ValidationError as error:
        wrong = {problem["loc"][0]: problem["msg"] for problem in error.errors()}
    rest, warnings = _valid({name: value for name, value in parameters.items() if name not in wrong})
    return rest, [*(f"parameters.{name} was ignored: {why}." for name, why in wrong.items()), *warnings]


def _reading(name: str, read: Any, *arguments: Any, remedy: str = "") -> Any:
    try:
        return read(*arguments)
    except RegraftError as error:
        raise RequestError(f"{name}: {str(error).rstrip('.')}.{remedy}") from None


def _instances(task: Task, instances: Any) -> list[tuple[str, Any]]:
    if not isinstance(instances, list) or len(instances) > MAX_INSTANCES:
        raise RequestError(_EXPECTED)
    names = (f"instances[{index}]" for index in range(len(instances)))
    return [(name, _reading(name, task.read_instance, instances[n], n)) for n, name in enumerate(names)]


def _uploaded(task: Task, files: list[tuple[str, bytes]], remedy: str = "") -> Iterator[tuple[str, Any]]:
    for name, content in files:
        values = _reading(name, task.read_upload, content, "it", MAX_INSTANCES, remedy=remedy)
        for number, value in enumerate(values, start=1):
            _reading(name, task.decoded_pixels, value, remedy=remedy)
            yield f"{name}, input {number}" if len(values) > 1 else name, value


def _files_in_form(
    body: bytes, boundary: bytes | None, parameters: dict[str, Any]
) -> list[tuple[str, bytes]]:
    files, parts = [], []

    def count(part: Any) -> None:
        parts.append(part)
        if len(parts) > 2 * MAX_INSTANCES:
            raise RequestError(_EXPECTED)

    try:
        config: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = python_multipart.FormParser(
            "multipart/form-data", count, count, boundary=boundary, config=config
        )
        parser.write(body)
        parser.finalize()
    except FormParserError as error:
        raise RequestError(
            f"The form cannot be read ({error}). Send it like: curl -F file=@photo.jpg"
        ) from None
    for part in parts:
        if isinstance(part, python_multipart.multipart.File):
            part.file_object.seek(0)
            files.append(((part.file_name or b"the file").decode(errors="replace"), part.file_object.read()))
        else:
            parameters[part.field_name.decode(errors="replace")] = part.value
    return files


def describe(
    deployment: Deployment, inferred: Inferred, parameters: Parameters, own: float | None
) -> dict[str, Any]:
    """`own` is the server's --threshold. With either parameter, the answers are listed as Vertex AI does."""
    task, given = deployment.task, parameters.confidence_threshold
    # Vertex AI's clients send 0 for what they leave unset.
    fields = answers.wording_for(deployment.card, given or own).describe(None, inferred.prediction)
    fields = {key: value for key, value in fields.items() if value is not None or key in task.answer_names}
    if inferred.unfamiliarity is not None:
        fields["unfamiliarity"] = inferred.unfamiliarity
    if parameters.max_predictions is not None or given is not None:
        ranked = task.rank(
            inferred.prediction, min(parameters.max_predictions or _DEFAULT_PREDICTIONS, MAX_TOP_K)
        )
        kept = [(text, confidence) for text, confidence in ranked if confidence >= (given or 0)]
        fields |= {"displayNames": [text for text, _ in kept], "confidences": [value for _, value in kept]}
    return fields
