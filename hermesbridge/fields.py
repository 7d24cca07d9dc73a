"""Model fields and validators that settings share."""

import re
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from hermesbridge.lib import network

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
    _TextField = models.TextField[str, str]
else:
    _CharField, _TextField = models.CharField, models.TextField

_HOST_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", re.IGNORECASE | re.ASCII)


class SecretField(_CharField):
    """Masked by `config show` and write-only in the admin."""

    def validate(self, value: Any, model_instance: models.Model | None) -> None:
        super().validate(value, model_instance)
        if value and not (value.isascii() and value.isprintable() and value == value.strip()):
            raise ValidationError("A secret travels in an HTTP header: use printable ASCII, with no space at its ends.")


class LinesField(_TextField):
    """A list, kept as one item a line. Read it with `lines`."""


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def between(low: int, high: int) -> list[Any]:
    return [MinValueValidator(low), MaxValueValidator(high)]


def validate_loopback_url(url: str) -> None:
    if not network.is_loopback_url(url) or "?" in url or "#" in url:
        raise ValidationError("Give an address on this machine, such as http://127.0.0.1:8642.")


def validate_host_names(text: str) -> None:
    for name in lines(text):
        if len(name) > 253 or not all(_HOST_LABEL.fullmatch(label) for label in name.split(".")):
            raise ValidationError("Give a bare host name, such as example.com, with no https://, port or path.")
