"""Deleting finished records once they are `retention_days` old."""

import logging
import sqlite3
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.models import bridge_settings
from hermesbridge.storage import database

logger = logging.getLogger(__name__)


def apply() -> None:
    """Run every cleanup.

    A cleanup that fails holds up no other: a patch that cannot be settled must not keep old prompts alive.
    """
    cutoff = timezone.now() - timedelta(days=bridge_settings().retention_days)
    for cleanup in hooks.cleanups:
        try:
            cleanup(cutoff)
        except Exception:
            logger.exception("%s.%s failed, and is tried again within the hour.", cleanup.__module__, cleanup.__name__)
    try:
        database.shrink()
    except sqlite3.Error as error:
        logger.info("The database could not be shrunk, which is tried again within the hour. %s", error)


def delete(records: QuerySet[Any], at_a_time: int = 200) -> None:
    """Delete the rows in slices, so that no other writer waits long. A record that stops matching meanwhile stays."""
    while some := list(records.order_by().values_list("pk", flat=True)[:at_a_time]):
        with transaction.atomic():
            records.filter(pk__in=some).only("pk").delete()
