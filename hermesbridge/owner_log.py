"""What the owner changes in the configuration goes on the audit trail, with its old and its new value.

    with owner_log.recording("in the admin"):
        ...

It watches the statements of this thread's connection, so no way of writing a row is missed. A table is read before the
first write to it, and compared once that is committed.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.apps import apps
from django.db import DatabaseError, connection, models, transaction
from django.db.models import QuerySet
from django.utils.text import capfirst

from hermesbridge.fields import LinesField, SecretField, lines
from hermesbridge.lib import redaction
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval, AuditRecord, Client, SettingsModel
from hermesbridge.storage.config_cache import Watched

logger = logging.getLogger(__name__)

TOOL = "configure"
MAX_VALUE_CHARACTERS = 200
_WRITE = re.compile(r'(?:INSERT(?: OR IGNORE)? INTO|UPDATE|DELETE FROM) "(\w+)"')

Fields = dict["models.Field[Any, Any]", Any]
Rows = dict[tuple[str, str], Fields]
"""A table's rows, each by its record's subject and by what it is called within that."""


@contextmanager
def recording(where: str) -> Iterator[None]:
    recorder = _Recorder(where)
    try:
        with connection.execute_wrapper(recorder.watch):
            yield
    finally:
        recorder.write()


def recording_an_answer(approval: Approval) -> AbstractContextManager[None]:
    return recording(f"by the answer to {approval}")


def about(client: Client) -> QuerySet[AuditRecord]:
    return AuditRecord.objects.filter(client=AuditRecord.OWNER, subject=_name_of(client))


class _Recorder:
    def __init__(self, where: str) -> None:
        self._where = where
        self._before: dict[type[Watched], Rows] = {}

    def watch(self, execute: Callable[..., Any], sql: str, *more: Any) -> Any:
        written = _WRITE.match(sql)
        if written and (model := _model_of(written[1])):
            if model not in self._before:
                self._before[model] = _read(model)
            if connection.in_atomic_block:
                transaction.on_commit(self.write)
        return execute(sql, *more)

    def write(self) -> None:
        """Give each thing that has changed one record. A failure here must not hide that the change was made."""
        before, self._before = self._before, {}
        said: dict[str, list[str]] = defaultdict(list)
        try:
            for model, rows in before.items():
                for subject, sentence in _differences(model, rows, _read(model)):
                    said[subject].append(sentence)
            AuditRecord.objects.bulk_create(self._record(subject, sentences) for subject, sentences in said.items())
        except DatabaseError as error:
            logger.error("A change of the owner's could not be put on record: %s", error)

    def _record(self, subject: str, sentences: list[str]) -> AuditRecord:
        detail = f"{clip(' '.join(sentences), 900)} Done {self._where}."
        call = {"client": AuditRecord.OWNER, "tool": TOOL, "outcome": AuditRecord.OK, "duration_ms": 0}
        return AuditRecord(**call, subject=clip(subject, 1000), detail=detail)


def _model_of(table: str) -> type[Watched] | None:
    for model in apps.get_models():
        if model._meta.db_table == table and not model._meta.proxy and issubclass(model, Watched):
            return model if model.is_configuration else None
    return None


def _read(model: type[Watched]) -> Rows:
    fields = _fields_of(model)
    related = [field.name for field in model._meta.fields if field.is_relation]
    return {
        _place_of(row): {field: getattr(row, field.name) for field in fields}
        for row in model._default_manager.select_related(*related)
    }


def _fields_of(model: type[Watched]) -> list["models.Field[Any, Any]"]:
    hidden = {"id", "client", "created_at", "sharing_offer", *model.unwatched_fields}
    return [field for field in model._meta.fields if field.name not in hidden]


def _place_of(row: Watched) -> tuple[str, str]:
    """A client's grants are told under the client's name."""
    if not hasattr(row, "client_id"):
        return _name_of(row), ""
    return _name_of(row.client), "" if _is_always_there(type(row)) else _name_of(row)  # type: ignore[attr-defined]


def _name_of(row: Watched) -> str:
    kind = capfirst(str(row._meta.verbose_name))
    return kind if isinstance(row, SettingsModel) else f"{kind} {redaction.command_line(str(row))}"


def _is_always_there(model: type[Watched]) -> bool:
    """Where such a model has no row, its defaults hold."""
    return issubclass(model, SettingsModel) or any(field.one_to_one for field in model._meta.fields)


def _differences(model: type[Watched], before: Rows, after: Rows) -> Iterator[tuple[str, str]]:
    defaults = {field: field.get_default() for field in _fields_of(model)}
    for subject, part in before | after:
        old, new = before.get((subject, part)), after.get((subject, part))
        if _is_always_there(model):
            old, new = old or defaults, new or defaults
        if old is None or new is None:
            what = f"{part} was" if part else "It was"
            if new is None:
                yield subject, f"{what} removed{_terms(old, defaults, part or subject)}."
            else:
                yield subject, f"{what} added{_terms(new, defaults, part or subject)}."
            continue
        for field in defaults:
            if old[field] != new[field]:
                yield subject, _change(field, old[field], new[field])


def _terms(row: Fields | None, defaults: Fields, name: str) -> str:
    """List what a row has besides its name and the defaults."""
    terms = [
        f"{field.verbose_name}: {_shown(value)}"
        for field, value in (row or {}).items()
        if field.editable and value != defaults[field] and not name.endswith(f" {redaction.command_line(str(value))}")
    ]
    return f" ({'; '.join(terms)})" if terms else ""


def _change(field: "models.Field[Any, Any]", old: Any, new: Any) -> str:
    label = capfirst(str(field.verbose_name))
    if field.name == "token_hash":
        return "Given a new token."
    if field.name == "revoked":
        return "Revoked." if new else "Let in again."
    if isinstance(field, SecretField):
        return f"{label} was {'set' if new else 'removed'}."
    if isinstance(field, LinesField) and set(lines(old)) != set(lines(new)):
        gone = [f"removed {_shown(item)}" for item in lines(old) if item not in lines(new)]
        come = [f"added {_shown(item)}" for item in lines(new) if item not in lines(old)]
        return f"{label}: {', '.join(gone + come)}."
    return f"{label}: {_shown(old)} → {_shown(new)}."


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, ""):
        return "empty"
    return clip(", ".join(redaction.command_line(str(value)).splitlines()), MAX_VALUE_CHARACTERS)
