"""The JSON Schema of a config, with which editors complete and check it."""

from typing import Any

from pydantic.json_schema import models_json_schema

from tfpipe.base.json_types import Json
from tfpipe.workflow.kinds import DEFAULT_KIND, OUR_KINDS, recipe_type

FILE = "tfpipe.schema.json"
LINK = f"# yaml-language-server: $schema=./{FILE}\n"

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# `required` goes too: a config may take a key from the one that it extends, or from a demo.
_DROPPED = ("title", "required", "discriminator")
_SHORT_FORMS = {"type": ["string", "number", "array"]}
_WITH_SHORT_FORMS = ("FriendSettings", "OtherFiles", "Systematic")


def config_schema(further_kind: str = DEFAULT_KIND) -> Json:
    """Return the schema of a config of one of our own kinds, or of the `further_kind`."""
    kinds = sorted({*OUR_KINDS, further_kind})
    types = {kind: recipe_type(kind).settings_type for kind in kinds}
    references, found = models_json_schema([(type_, "validation") for type_ in types.values()])
    sections = {name: _as_written(section) for name, section in found["$defs"].items()}
    for name in _WITH_SHORT_FORMS:
        sections[name] = {"anyOf": [sections[name], _SHORT_FORMS]}
    cases = []
    for kind, type_ in types.items():
        section = references[type_, "validation"]["$ref"].rpartition("/")[2]
        sections[section]["properties"] |= {
            "extends": {},
            "data_dir": {},
            "kind": {"enum": kinds},
        }
        cases.append({"if": _has_kind(kind), "then": references[type_, "validation"]})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tfpipe.yaml",
        "properties": {"kind": {"enum": kinds}},
        "allOf": cases,
        "$defs": sections,
    }


def _has_kind(kind: str) -> Json:
    """The condition that a config is of this kind."""
    stated = [] if kind == DEFAULT_KIND else ["kind"]
    condition: Json = {"properties": {"kind": {"const": kind}}, "required": stated}
    if kind == DEFAULT_KIND:  # a config that it extends may have another kind
        condition["anyOf"] = [{"required": ["kind"]}, {"not": {"required": ["extends"]}}]
    return condition


def _as_written(node: Any) -> Any:
    """Allow what the settings convert: one item for a list, text for a number, and no value."""
    if isinstance(node, list):
        return list(map(_as_written, node))
    if not isinstance(node, dict):
        return node
    schema = {_BOUNDS.get(key, key): value for key, value in node.items() if key not in _DROPPED}
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    for key in schema.keys() & {"anyOf", "items", "prefixItems", "additionalProperties"}:
        schema[key] = _as_written(schema[key])
    type_ = schema.get("type")
    if keys := schema.get("properties"):
        schema["properties"] = {key: _as_written(value) for key, value in keys.items()}
        schema["additionalProperties"] = False
        schema["type"] = ["object", "null"]
        if "function" in keys:
            schema["type"].append("string")
    elif type_ == "array" and "items" in schema:
        return {"anyOf": [schema, schema["items"]]}
    elif type_ == "object":
        schema["type"] = ["object", "null", *_SHORT_FORMS["type"]]
    elif type_ in ("integer", "number"):  # as in 1e-3, 2GB or 0.5 * 3
        schema |= {"type": [type_, "string", "null"], "pattern": "[0-9]"}
    elif type_ == "string":
        schema["type"] = ["string", "null", "number"]
    elif type_ == "boolean":
        schema["type"] = ["boolean", "null"]
    return schema
