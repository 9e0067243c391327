"""The description of `/api`, in OpenAPI 3.1."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote

import pydantic

from ...backend._kinds.function.interface import OUTPUT, Interface
from ...backend._kinds.function.members import as_json

Schema = dict[str, Any]
_Mode = Literal["validation", "serialization"]

_ERROR = {
    "type": "object",
    "properties": {
        "error": {"type": "string"},
        "status": {"type": "integer", "description": "In an array: the status of this body alone"},
    },
    "required": ["error"],
}
# With a dot, which no class of the user's has in its name.
_ERROR_NAME = "tritonbind.Error"
_REFERENCE = "#/components/schemas/{model}"
_FAILURE = {"$ref": _REFERENCE.format(model=_ERROR_NAME)}


def document(
    title: str, root: str, models: Mapping[str, tuple[str, Interface]], key_header: str | None
) -> Schema:
    """`models` has the version and the interface of each. `key_header` restricts their use."""
    adapters: list[tuple[tuple[str, str], _Mode, pydantic.TypeAdapter[Any]]] = []
    for model, (_, interface) in models.items():
        adapters += [((model, k), "validation", v.reader) for k, v in interface.inputs.items()]
        adapters += [((model, k), "serialization", v.writer) for k, v in interface.outputs.items()]
    schemas, shared = pydantic.TypeAdapter.json_schemas(adapters, ref_template=_REFERENCE)
    paths = {}
    for model, (version, interface) in models.items():
        inputs = {name: schemas[(model, name), "validation"] for name in interface.inputs}
        outputs = {name: schemas[(model, name), "serialization"] for name in interface.outputs}
        operation = _operation(interface, inputs, outputs)
        names = {"operationId": model, "summary": f"{model}, version {version}", "tags": ["models"]}
        paths[f"/api/{quote(model)}"] = {"post": names | operation}
    components = {"schemas": {**shared.get("$defs", {}), _ERROR_NAME: _ERROR}}
    described: Schema = {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "servers": [{"url": quote(root) or "/"}],
        "paths": paths,
        "components": components,
    }
    if key_header is not None:
        key = {"type": "apiKey", "in": "header", "name": key_header}
        components["securitySchemes"], described["security"] = {"key": key}, [{"key": []}]
    return described


def _operation(interface: Interface, inputs: Schema, outputs: Schema) -> Schema:
    for name, field in interface.fields.items():
        if field.description:
            inputs[name]["description"] = field.description
        if field.examples:
            inputs[name]["examples"] = as_json(field.examples)
        if not field.is_required() and field.default_factory is None:
            # JSON cannot show every default.
            with contextlib.suppress(ValueError, TypeError):
                json.dumps(default := as_json(field.default), allow_nan=False)
                inputs[name]["default"] = default
    required = [name for name in inputs if name in interface.required]
    body = _object(inputs, required) | {"additionalProperties": False}
    answer = _object(outputs, [*outputs] if interface.is_typed else [])
    answer = outputs[OUTPUT] if interface.gives_record else answer
    if interface.is_streaming:
        events = {"type": "string", "contentMediaType": "application/json", "contentSchema": answer}
        success = _response("An event for each answer", events, "text/event-stream")
    else:
        body = {"anyOf": [body, {"type": "array", "items": body}]}
        answers = {"type": "array", "items": {"anyOf": [answer, _FAILURE]}}
        success = _response("The answer, or one for each body", {"anyOf": [answer, answers]})
    content: Schema = {"schema": body}
    if examples := interface.examples:
        content["examples"] = {f"Example {n}": {"value": v} for n, v in enumerate(examples, 1)}
    responses = {"200": success, "400": _response("A member is missing, unknown or wrong")}
    if interface.timeout is not None:
        responses["504"] = _response(f"It took more than {interface.timeout:g} s")
    return {
        "description": interface.description,
        "requestBody": {"required": True, "content": {"application/json": content}},
        "responses": responses | {"default": _response("Any other failure")},
    }


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


def _response(
    description: str, schema: Schema = _FAILURE, kind: str = "application/json"
) -> Schema:
    return {"description": description, "content": {kind: {"schema": schema}}}
