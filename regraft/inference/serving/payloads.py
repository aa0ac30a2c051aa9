"""Reads a request's body, and words its predictions. JSON is in the form of Vertex AI and of KServe's v1."""

import itertools
import json
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pydantic
import python_multipart
from pydantic.alias_generators import to_camel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from regraft.errors import RegraftError, join_first
from regraft.inference.serving.deployment import Deployment
from regraft.objectives.formatters import ModelOutput
from regraft.settings.base import Number, Whole
from regraft.settings.inference import MAX_TOP_K
from regraft.tasks import answers
from regraft.tasks.inputs import Upload

MAX_INSTANCES = 256
_DEFAULT_PREDICTIONS = 10  # as on Vertex AI
_EXPECTED = f'Send JSON like {{"instances": [...]}}, with 1 to {MAX_INSTANCES} instances, or a file.'
# What clients send when they are told no type. For curl, that is a form's.
_UNSTATED = ("", "application/octet-stream", "application/x-www-form-urlencoded")
_REQUEST_START = re.compile(rb'\s*\{\s*"(instances|parameters)"')
# KServe's v1 is TensorFlow Serving's protocol, whose clients name a signature.
_REQUEST_KEYS = {"instances", "parameters", "signature_name"}


class RequestError(RegraftError):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Parameters(pydantic.BaseModel):
    """Those of Vertex AI's own classifiers."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")

    max_predictions: Whole | None = pydantic.Field(default=None, ge=0, le=MAX_TOP_K)
    confidence_threshold: Number | None = pydantic.Field(default=None, ge=0, le=1)


class Instance(NamedTuple):
    name: str  # in messages
    value: Any
    pixels: int
    id: str | int | None = None  # the sender's, which its prediction repeats


class Parsed(NamedTuple):
    instances: list[Instance]
    parameters: Parameters
    response: Callable[[list[dict[str, Any]]], dict[str, Any]] = lambda rows: {"predictions": rows}


# Takes a request's body, its headers and its URL's query.
Parser = Callable[[Deployment, bytes, Mapping[str, str], dict[str, str]], Parsed]


def parse(deployment: Deployment, body: bytes, headers: Mapping[str, str], query: dict[str, str]) -> Parsed:
    """Takes JSON, a form with files, or one file. A form's fields and the URL's query are parameters too."""
    content_type = headers.get("content-type", "")
    kind, options = parse_options_header(content_type)
    upload = _upload(body, content_type)
    parameters: dict[str, Any] = dict(query)
    named: Iterable[tuple[str, Any]]
    ids: list[Any] = []
    if kind.lower() == b"multipart/form-data":
        named = _uploaded(deployment, _files_in_form(body, options.get(b"boundary"), parameters))
    elif fields := _json_request(upload):
        named = named_values(deployment, fields["instances"])
        ids = [instance.get("id") if isinstance(instance, dict) else None for instance in fields["instances"]]
        parameters |= fields.get("parameters") or {}
    else:
        named = _uploaded(deployment, [("the body", upload)], f" {_EXPECTED}")
    return checked(deployment, named, ids, parameters)


def checked(
    deployment: Deployment, named: Iterable[tuple[str, Any]], ids: list[Any], parameters: dict[str, Any]
) -> Parsed:
    """Takes each input's name and value, and the senders' ids if there are any."""
    named = itertools.islice(named, MAX_INSTANCES + 1)
    instances = [
        Instance(name, value, _reading(name, deployment.model.decoded_size, value), _valid_id(own, name))
        for (name, value), own in zip(named, ids or itertools.repeat(None), strict=False)
    ]
    if not 1 <= len(instances) <= MAX_INSTANCES:
        raise RequestError(_EXPECTED)
    return Parsed(instances, _valid(parameters))


def _valid_id(own: Any, name: str) -> str | int | None:
    if not isinstance(own, str | int | None):
        raise RequestError(f'{name}: its "id" is neither a string nor a whole number.')
    return own.encode(errors="replace").decode() if isinstance(own, str) else own


def _upload(content: bytes, content_type: str, file_name: str = "") -> Upload:
    """Returns a file with the type that is stated for it, or else that its name tells."""
    stated, options = parse_options_header(content_type)
    kind = stated.decode("latin-1").lower()
    if kind in _UNSTATED:
        kind = mimetypes.guess_type(file_name)[0] or ""
    return Upload(content, kind, options.get(b"charset", b"").decode("latin-1") or None)


def _json_request(body: Upload) -> dict[str, Any]:
    """Returns the fields of a body like {"instances": ...}, or {} for a file."""
    is_json = body.media_type.endswith(("/json", "+json"))
    # A browser's fetch() calls every string text/plain.
    if not is_json and body.media_type not in ("", "text/plain"):
        return {}
    try:
        fields = json.loads(body.content)
    except (ValueError, RecursionError) as error:
        if is_json or _REQUEST_START.match(body.content):
            raise RequestError(f"The body is not valid JSON ({error}). {_EXPECTED}") from None
        return {}
    if not isinstance(fields, dict) or "instances" not in fields:
        return {}
    if unknown := join_first(map(json.dumps, sorted(fields.keys() - _REQUEST_KEYS))):
        raise RequestError(
            f'A request has "instances" and "parameters", and no {unknown}. Correct or remove it.'
        )
    if not isinstance(fields.get("parameters"), dict | None):
        raise RequestError('"parameters" is not an object. Send it like {"maxPredictions": 3}.')
    return fields


def _valid(parameters: dict[str, Any]) -> Parameters:
    try:
        return Parameters.model_validate(parameters)
    except pydantic.ValidationError as error:
        wrong = join_first(".".join(map(str, problem["loc"])) for problem in error.errors())
        raise RequestError(
            f"Unknown parameter or wrong value: {wrong}. The parameters are maxPredictions, a whole number "
            f"from 0 to {MAX_TOP_K}, and confidenceThreshold, from 0 to 1."
        ) from None


def _reading(name: str, read: Any, *arguments: Any, remedy: str = "") -> Any:
    try:
        return read(*arguments)
    except RegraftError as error:
        raise RequestError(f"{name}: {str(error).rstrip('.')}.{remedy}") from None


def named_values(deployment: Deployment, instances: Any) -> list[tuple[str, Any]]:
    if not isinstance(instances, list) or len(instances) > MAX_INSTANCES:
        raise RequestError(_EXPECTED)
    names = (f"instances[{index}]" for index in range(len(instances)))
    return [
        (name, _reading(name, deployment.reader.from_request, instances[n], n))
        for n, name in enumerate(names)
    ]


def _uploaded(
    deployment: Deployment, files: list[tuple[str, Upload]], remedy: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, upload in files:
        values = _reading(name, deployment.reader.from_upload, upload, MAX_INSTANCES, remedy=remedy)
        for number, value in enumerate(values, start=1):
            _reading(name, deployment.model.decoded_size, value, remedy=remedy)
            yield f"{name}, input {number}" if len(values) > 1 else name, value


def _files_in_form(
    body: bytes, boundary: bytes | None, parameters: dict[str, Any]
) -> list[tuple[str, Upload]]:
    files = []
    parts: list[Any] = []
    ends: list[bool] = []

    def count(part: Any) -> None:
        parts.append(part)
        if len(parts) > 2 * MAX_INSTANCES:
            raise RequestError(_EXPECTED)

    try:
        config: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = python_multipart.FormParser(
            "multipart/form-data", count, count, lambda: ends.append(True), boundary=boundary, config=config
        )
        parser.write(body)
        parser.finalize()
        if not ends:
            raise FormParserError("it is cut off")
    except FormParserError as error:
        raise RequestError(
            f"The form cannot be read ({error}). Send it like: curl -F file=@photo.jpg"
        ) from None
    for part in parts:
        if isinstance(part, python_multipart.multipart.File):
            part.file_object.seek(0)
            name = (part.file_name or b"the file").decode(errors="replace")
            files.append((name, _upload(part.file_object.read(), part.content_type or "", name)))
        else:
            parameters[part.field_name.decode(errors="replace")] = part.value
    return files


def describe(
    deployment: Deployment, inferred: ModelOutput, parameters: Parameters, threshold: float | None
) -> dict[str, Any]:
    """Words a prediction. With either parameter, the answers are listed as Vertex AI does."""
    given = parameters.confidence_threshold
    # Vertex AI's clients send 0 for what they leave unset.
    formatter = answers.formatter_for(deployment.card, given or threshold)
    key, name = formatter.identify(None, inferred.prediction)
    fields = (
        ({} if name is None else {key: name}) | formatter.fields(inferred.prediction) | inferred.caveats()
    )
    if inferred.unfamiliarity is not None:
        fields["unfamiliarity"] = inferred.unfamiliarity
    if parameters.max_predictions is not None or given is not None:
        ranked = formatter.rank(inferred.prediction, parameters.max_predictions or _DEFAULT_PREDICTIONS)
        kept = [(text, confidence) for text, confidence in ranked if confidence >= (given or 0)]
        fields |= {"displayNames": [text for text, _ in kept], "confidences": [value for _, value in kept]}
    return fields
