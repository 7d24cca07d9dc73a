"""Taking in the notes that the plugin leaves: accounts with no peer, and cards with no `context_peer`."""

import json
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from hermesbridge.hermes_plugin import resolver, shared_folder
from hermesbridge.hermes_plugin.reports import MAX_WAITING
from hermesbridge.lib.text import clip
from identity import snapshot
from identity.models import Account, FlaggedCard, UnmappedAccount

logger = logging.getLogger(__name__)

MAX_KEPT = 5000
"""This many of each kind are kept, since any stranger who writes to Hermes adds one."""
MAX_NOTE_BYTES = 16_384


def collect() -> None:
    if not (files := list(islice(snapshot.path(shared_folder.REPORTS).glob("*.json"), MAX_WAITING))):
        return
    notes = list(filter(None, map(_read, files)))
    with transaction.atomic():
        for note, seen_at in notes:
            try:
                _store(note, seen_at)
            except (AttributeError, KeyError, TypeError, ValidationError) as error:
                logger.info("A note of the plugin's was malformed, and is dropped (%s).", type(error).__name__)
        for rows in (UnmappedAccount.objects.all(), FlaggedCard.objects.all()):
            rows.filter(pk__in=rows.values("pk")[MAX_KEPT:]).delete()
    for file in files:
        with suppress(OSError):
            file.unlink()


def still_unmapped() -> QuerySet[UnmappedAccount]:
    mapped = Account.objects.filter(platform=OuterRef("platform"), user_id=OuterRef("user_id"))
    return UnmappedAccount.objects.filter(~Exists(mapped))


def forget(cutoff: datetime) -> None:
    UnmappedAccount.objects.filter(seen_at__lt=cutoff).delete()
    FlaggedCard.objects.filter(seen_at__lt=cutoff).delete()


def _read(file: Path) -> tuple[Any, datetime] | None:
    with suppress(OSError, ValueError, RecursionError):
        if file.is_file():
            with file.open("rb") as stream:
                written = datetime.fromtimestamp(os.fstat(stream.fileno()).st_mtime, UTC)
                return json.loads(stream.read(MAX_NOTE_BYTES)), written
    return None


def _store(note: Any, seen_at: datetime) -> None:
    if note["kind"] == "account":
        platform, user_id = resolver.account_key(note["platform"], note["id"])
        Account(platform=platform, user_id=user_id).clean_fields(exclude=["peer"])
        details = {"name": clip(note["name"], 200), "seen_at": seen_at}
        UnmappedAccount.objects.update_or_create(details, platform=platform, user_id=user_id)
    elif note["kind"] == "card":
        details = {"peer": clip(note["peer"], resolver.MAX_PEER), "seen_at": seen_at}
        FlaggedCard.objects.update_or_create(details, board=clip(note["board"], 64), card=clip(note["id"], 64))
