"""KServe's Open Inference Protocol (v2) over HTTP: a tensor for each field, of inputs and answers."""

import functools
import json
import math
import struct
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pydantic

from regraft.errors import join_first
from regraft.inference.serving import payloads
from regraft.inference.serving.deployment import Deployment
from regraft.inference.serving.payloads import MAX_INSTANCES, Parameters, Parsed, RequestError

_JSON_LENGTH = "inference-header-content-length"
# Clients send these by themselves. The response is always JSON, which the protocol allows.
_CLIENTS_PARAMETERS = ("binary_data_output", "content_type")
_DATATYPES = {bool: "BOOL", float: "FP64", int: "INT64"}


class _Named(pydantic.BaseModel):
    name: str


class _Input(_Named):
    shape: list[int]
    datatype: str
    data: list[Any] | None = None
    parameters: dict[str, Any] | None = None


class _Request(pydantic.BaseModel):
    id: str | None = None
    inputs: list[_Input] = pydantic.Field(min_length=1)
    outputs: list[_Named] | None = None
    parameters: dict[str, Any] | None = None


def inputs_of(deployment: Deployment) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in deployment.model.fields]


def outputs_of(deployment: Deployment, parameters: Parameters | None = None) -> list[dict[str, Any]]:
    """Describes the outputs, by those that the model's example gets."""
    row = payloads.describe(deployment, deployment.example, parameters or Parameters(), None)
    row.pop("id", None)
    return [
        {"name": tensor["name"], "datatype": tensor["datatype"], "shape": [-1, *tensor["shape"][1:]]}
        for tensor in _tensors(deployment, [row])
    ]


def parse(deployment: Deployment, body: bytes, headers: Mapping[str, str], query: dict[str, str]) -> Parsed:
    """Takes JSON, which binary tensors may follow."""
    example = {"inputs": [one | {"shape": [1], "data": ["..."]} for one in inputs_of(deployment)]}
    expected = f"Send JSON like {json.dumps(example)}"
    length = headers.get(_JSON_LENGTH, "")
    end = int(length) if length.isdecimal() else len(body)
    try:
        request = _Request.model_validate_json(body[:end])
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise RequestError(f"{where}: {first['msg']}. {expected}") from None
    columns = _columns(request.inputs, memoryview(body)[end:])
    ids = _decoded("id", columns.pop("id", []))
    fields = deployment.model.fields
    if len(columns) == len(fields) == 1:  # clients often name a lone input "input-0"
        columns = dict(zip(fields, columns.values(), strict=True))
    if columns.keys() != fields.keys() or len({*map(len, filter(None, [ids, *columns.values()]))}) > 1:
        raise RequestError(
            f"This model takes {join_first(fields)}, each with a value for every instance. {expected}"
        )
    values = [
        columns[name] if kind is bytes else _decoded(name, columns[name]) for name, kind in fields.items()
    ]
    instances = (
        values[0]
        if len(fields) == 1
        else [dict(zip(fields, row, strict=True)) for row in zip(*values, strict=True)]
    )
    given = {
        name: value for name, value in (request.parameters or {}).items() if name not in _CLIENTS_PARAMETERS
    }
    parsed = payloads.checked(deployment, payloads.named_values(deployment, instances), ids, query | given)
    wanted = [output.name for output in request.outputs or ()]
    if wanted:
        known = [output["name"] for output in outputs_of(deployment, parsed.parameters)] + ["id"] * bool(ids)
        if unknown := join_first(json.dumps(name) for name in wanted if name not in known):
            raise RequestError(f"There is no output {unknown}. There are: {join_first(known, 10)}.")
    return parsed._replace(response=functools.partial(_response, deployment, request.id, wanted, bool(ids)))


def _columns(inputs: Sequence[_Input], binary: memoryview) -> dict[str, list[Any]]:
    columns = {}
    for tensor in inputs:
        count = tensor.shape[0] if tensor.shape else 1
        if not 1 <= count <= MAX_INSTANCES or math.prod(tensor.shape) != count or tensor.name in columns:
            raise RequestError(
                f'"{tensor.name}" must be given once, with a shape from [1] to [{MAX_INSTANCES}].'
            )
        size = (tensor.parameters or {}).get("binary_data_size")
        if tensor.datatype != "BYTES" and (tensor.name != "id" or size is not None):
            raise RequestError(f'"{tensor.name}" is {tensor.datatype}. Send texts and image files as BYTES.')
        if isinstance(size, int):
            values: list[Any] = _unpacked(binary[:size], count)
            binary = binary[size:]
        else:
            values = [row[0] if isinstance(row, list) and len(row) == 1 else row for row in tensor.data or ()]
        if len(values) != count:
            raise RequestError(f'The data of "{tensor.name}" does not fit its shape, {tensor.shape}.')
        columns[tensor.name] = values
    return columns


def _unpacked(data: memoryview, count: int) -> list[bytes]:
    """Returns the values of a binary tensor, each of which follows its length. None, unless they fill it."""
    values = list[bytes]()
    while len(data) >= 4 and len(values) < count:
        end = 4 + struct.unpack_from("<I", data)[0]
        if end > len(data):
            return []
        values.append(bytes(data[4:end]))
        data = data[end:]
    return [] if data else values


def _decoded(name: str, values: list[Any]) -> list[Any]:
    try:
        return [value.decode() if isinstance(value, bytes) else value for value in values]
    except UnicodeDecodeError:
        raise RequestError(f'"{name}" is not in UTF-8. Encode its texts so.') from None


def _response(
    deployment: Deployment,
    request_id: str | None,
    wanted: list[str],
    has_ids: bool,
    rows: list[dict[str, Any]],
) -> dict[str, Any]:
    tensors = {one["name"]: one for one in _tensors(deployment, rows) if has_ids or one["name"] != "id"}
    return {"id": request_id or str(uuid.uuid4()), "outputs": [tensors[name] for name in wanted or tensors]}


def _tensors(deployment: Deployment, rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A tensor holds no null, so to abstain is "". A list is sent as JSON, and probabilities as a row."""
    rows = [
        row | {"truncated": row.get("truncated", False)} if deployment.task.truncates else row for row in rows
    ]
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values))
        shape = [len(rows)]
        if kinds == {dict}:
            table = np.array([[row[name][label] for label in deployment.card.labels] for row in rows])
            datatype, shape, values = "FP64", list(table.shape), table.ravel().tolist()
        elif (datatype := _DATATYPES.get(kinds.pop(), "BYTES") if len(kinds) == 1 else "BYTES") == "BYTES":
            values = [
                one if isinstance(one, str) else "" if one is None else json.dumps(one) for one in values
            ]
        yield {"name": name, "datatype": datatype, "shape": shape, "data": values}
