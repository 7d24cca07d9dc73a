"""The owner's settings as one flat set of keys, whichever app keeps them."""

import difflib
import json
from collections.abc import Collection, Mapping
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, transaction

from hermesbridge import doctor
from hermesbridge.errors import BridgeError
from hermesbridge.fields import LinesField, SecretField, lines
from hermesbridge.lib import program
from hermesbridge.lib.text import SWITCH_WORDS, clip, encodable
from hermesbridge.models import SettingsModel

MASK = "********"


def fields() -> dict[str, "models.Field[Any, Any]"]:
    return {
        field.name: field
        for model in apps.get_models()
        if issubclass(model, SettingsModel)
        for field in model._meta.fields
        if field.editable and not field.primary_key
    }


def show() -> dict[str, Any]:
    """Give every key and its value, with secrets masked."""
    rows = _rows()
    shown: dict[str, Any] = {}
    for key, field in fields().items():
        value = getattr(rows[field.model], key)
        if isinstance(field, SecretField):
            value = MASK if value else ""
        shown[key] = lines(value) if isinstance(field, LinesField) else value
    return shown


def as_typed(value: object) -> str:
    """Write a shown value as `config set` would take it."""
    if isinstance(value, list):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


@transaction.atomic
def change(values: Mapping[str, Any]) -> None:
    """Set all of these keys, or none. A value is text as a person would type it, or has the key's own type."""
    known, rows = fields(), _rows()
    for key, value in values.items():
        field = _field(key)
        setattr(rows[field.model], key, _parse(field, value))
    for model in {known[key].model for key in values}:
        validate(rows[model], exclude=known.keys() - values.keys())  # An old value must not hold up the kill switch.
        rows[model].save()


@transaction.atomic
def add(key: str, item: str) -> None:
    """Put an item at the end of a list. One that is there already moves, since among patterns the last decides."""
    item = item.strip()
    if len(lines(item)) != 1:
        raise BridgeError("invalid_value", f"{clip(key, 80)}: give one item, on one line.")
    change({key: [*(each for each in _list(key) if each != item), item]})


@transaction.atomic
def remove(key: str, item: str) -> None:
    items, item = _list(key), item.strip()
    if item not in items:
        raise BridgeError(
            "invalid_value",
            f"{key} does not hold {clip(item, 80)!r}.",
            f"`{program.NAME} config show` lists its items.",
        )
    change({key: [each for each in items if each != item]})


def reveal(key: str) -> str:
    """Give a secret's value, for the owner to pass on."""
    field = _field(key)
    if not isinstance(field, SecretField):
        raise BridgeError("invalid_value", f"{key} is no secret.", f"`{program.NAME} config show` prints it.")
    if not (secret := str(getattr(_rows()[field.model], key))):
        raise BridgeError("invalid_value", f"{key} is empty.", f"`{program.NAME} config set {key} VALUE` sets it.")
    return secret


def remarks_on(key: str) -> list[str]:
    """Give what the checks say of this key's value, such as why it has no effect yet."""
    return list(doctor.remarks_on(_rows()[fields()[key].model], [key]).values())


def validate(row: models.Model, exclude: Collection[str] = ()) -> None:
    """Run a model's own checks, as the admin would, and report what fails as one line."""
    try:
        row.full_clean(exclude)
    except ValidationError as error:
        problems = (
            " ".join(messages) if name == "__all__" else f"{name}: {' '.join(messages)}"
            for name, messages in error.message_dict.items()
        )
        raise BridgeError("invalid_value", clip(" ".join(problems), 1000)) from None


def _field(key: str) -> "models.Field[Any, Any]":
    known = fields()
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"`{program.NAME} config show` lists them."
        raise BridgeError("unknown_setting", f"There is no setting {clip(key, 80)!r}.", hint)
    return known[key]


def _list(key: str) -> list[str]:
    field = _field(key)
    if not isinstance(field, LinesField):
        raise BridgeError("invalid_value", f"{key} is no list.", f"Use `{program.NAME} config set {key} VALUE`.")
    return lines(getattr(_rows()[field.model], key))


def _rows() -> dict[type[models.Model], SettingsModel]:
    return {model: model.load() for model in apps.get_models() if issubclass(model, SettingsModel)}


def _parse(field: "models.Field[Any, Any]", value: Any) -> Any:
    if isinstance(field, LinesField):
        value = "\n".join(map(str, value if isinstance(value, list) else _items(str(value))))
    text = str(value).strip()
    if text != encodable(text) or "\0" in text or len(text) > 20_000:
        cause = f"{field.name}: this is too long, or is not text."
        raise BridgeError("invalid_value", cause, "Give valid text of at most 20,000 characters.")
    if isinstance(field, models.BooleanField):
        if text.lower() not in SWITCH_WORDS:
            raise BridgeError("invalid_value", f"{field.name}: give true or false, not {clip(text, 40)!r}.")
        return SWITCH_WORDS[text.lower()]
    if isinstance(field, models.IntegerField) and not (text.isdecimal() and len(text) < 12):
        raise BridgeError("invalid_value", f"{field.name}: give a whole number, not {clip(text, 40)!r}.")
    if isinstance(field, models.CharField) and len(text.splitlines()) > 1:
        raise BridgeError("invalid_value", f"{field.name}: give one line.")
    return text


def _items(text: str) -> list[Any]:
    """Read a list typed as JSON, as lines, or with commas."""
    try:
        if isinstance(parsed := json.loads(text), list):
            return parsed
    except (ValueError, RecursionError):
        pass
    return lines(text if "\n" in text else text.replace(",", "\n"))
