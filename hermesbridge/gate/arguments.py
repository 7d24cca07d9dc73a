"""Tool arguments: one Pydantic model validates a call and gives the schema that clients see."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable


def _as_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value) if value.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        parsed = None
    return [value] if parsed is None else parsed


Listed = BeforeValidator(_as_list)
"""Marks a list that may also arrive as JSON text or as one string, as models send them."""

Text = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)]
"""Text that may also arrive as a whole number."""

# Gemini CLI adds this to every tool's schema for its own use, and passes it on.
_ADDED_BY_CLIENTS = ("wait_for_previous",)


class Arguments(BaseModel):
    # Built on first use, since the owner's commands load every tool and call none.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    error_codes: ClassVar[Mapping[str, str]] = {}
    """Codes other than `invalid_arguments`, by `FIELD` or by `FIELD.PYDANTIC_ERROR_TYPE`."""

    slow_subject: ClassVar[bool] = False
    """`subject` takes too long for the event loop."""

    def subject(self) -> str:
        """Say for the audit trail what the call was on: never a prompt, file content, typed input or secret."""
        return ""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_absent(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        for name, value in raw.items():
            if isinstance(value, str) and value != encodable(value):
                raise ValueError(f"{name} holds half of a Unicode surrogate pair")
        return {name: value for name, value in raw.items() if not cls._is_left_out(name, value)}

    @classmethod
    def _is_left_out(cls, name: str, value: Any) -> bool:
        """Say whether an argument counts as absent. Models fill those that they do not need with blanks."""
        if name not in cls.model_fields:
            return name in _ADDED_BY_CLIENTS
        return value is None or (value in ("", [], {}) and not cls.model_fields[name].is_required())

    @classmethod
    def parse(cls, raw: object) -> Self:
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)[:5]
        field = str(problems[0]["loc"][0]) if problems[0]["loc"] else ""
        code = cls.error_codes.get(f"{field}.{problems[0]['type']}") or cls.error_codes.get(field, "invalid_arguments")
        details = "; ".join(
            f"{clip('.'.join(map(str, problem['loc'])), 80) or 'arguments'}: "
            + (
                "no such argument"
                if problem["type"] == "extra_forbidden"
                else problem["msg"].removeprefix("Value error, ")
            )
            for problem in problems
        )
        takes = ", ".join(cls.model_fields) or "no arguments"
        raise BridgeError(code, f"{clip(details, 1000)}.", f"Correct this and call again. The tool takes: {takes}.")

    @classmethod
    def input_schema(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        flat: dict[str, Any] = _flatten(schema, schema.get("$defs", {}))
        flat.pop("description", None)
        return flat


def _flatten(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Strip a schema of references, titles and null branches, which cost tokens and which some clients refuse."""
    node = dict(node)
    if "anyOf" in node:
        node = next(branch for branch in node.pop("anyOf") if branch.get("type") != "null") | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    flat = {key: value for key, value in node.items() if key not in ("title", "$defs") and value not in (None, "")}
    if "properties" in flat:
        flat["properties"] = {name: _flatten(child, definitions) for name, child in flat["properties"].items()}
    if "items" in flat:
        flat["items"] = _flatten(flat["items"], definitions)
    return flat
