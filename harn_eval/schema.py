"""JSON Schemas, for editors of studies and consumers of results."""

from typing import Any

from pydantic import BaseModel

from harn_eval.contracts.policy import PolicyFile
from harn_eval.contracts.report import Report
from harn_eval.contracts.sweep import Summary
from harn_eval.study.keys import Study
from harn_eval.study.options import DEFAULT_PRESETS, GROUPS, get_defaults, list_presets

_RESULTS: dict[str, type[BaseModel]] = {"report": Report, "summary": Summary, "policy": PolicyFile}


def _add_defaults(section: dict[str, Any], values: dict[str, Any], definitions: dict[str, Any]) -> None:
    """Give each key its default and make it optional, since a study holds only what differs."""
    del section["required"]
    for key, field in section["properties"].items():
        if "$ref" in field:
            _add_defaults(definitions[field["$ref"].rpartition("/")[2]], values[key], definitions)
        else:
            field["default"] = values[key]


def json_schema(name: str) -> dict[str, Any]:
    if name in _RESULTS:
        schema = _RESULTS[name].model_json_schema(mode="serialization")
    else:
        schema = Study.model_json_schema()
        _add_defaults(schema, get_defaults(), schema["$defs"])
        for group in GROUPS:
            preset = {
                "type": ["string", "null"],
                "examples": list_presets(group),
                "default": DEFAULT_PRESETS.get(group),
            }
            schema["properties"][group] = {"description": "A preset, bundled or your own.", **preset}
        schema["properties"]["defaults"] = {"description": "Studies and presets to build on.", "type": "array"}
        schema["properties"]["hydra"] = {"description": "A sweep, under `sweeper.params`.", "type": "object"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
