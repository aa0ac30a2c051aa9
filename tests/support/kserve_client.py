"""Asks a server with KServe's own client, and prints what it got. Run it with .venv-torch's Python.

Usage: python kserve_client.py URL NAME TEXT...
"""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(url, name, *texts):
    found = {}
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        found["ready"] = [
            await client.is_server_live(url),
            await client.is_server_ready(url),
            await client.is_model_ready(url, name),
            await client.is_model_ready(url, "another"),
        ]
        for form, is_binary in (("json", False), ("binary", True)):
            tensor = InferInput("input-0", [len(texts)], "BYTES")
            tensor.set_data_from_numpy(np.array([text.encode() for text in texts], object), is_binary)
            response = await client.infer(url, InferRequest(name, [tensor], request_id=form), name)
            assert (response.id, response.model_name) == (form, name)
            found[form] = {output.name: output.as_numpy().tolist() for output in response.outputs}
        try:
            await client.infer(url, InferRequest(name, [InferInput("text", [1], "BYTES", [" "])]), name)
        except httpx.HTTPStatusError as error:
            found["refusal"] = str(error)
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        found["v1"] = (await client.infer(url, {"instances": texts}, name))["predictions"]
    print(json.dumps(found))


asyncio.run(main(*sys.argv[1:]))
