"""Telling the owner that a task has ended."""

from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.urls import reverse

from a2a.models import Task
from hermesbridge import notifications
from hermesbridge.chat import outbox
from hermesbridge.lib import redaction
from hermesbridge.models import bridge_settings
from hermesbridge.storage import copies

LONG = timedelta(minutes=1)
"""After this long, the owner may have left the machine."""


def tell_of_the_end(task: Task, **_: Any) -> None:
    if task.error_code == copies.CODE:
        return
    is_long, has_command = task.updated_at - task.created_at > LONG, bool(bridge_settings().notify_command)
    if not (is_long or has_command):
        return
    client, name = str(task.conversation.client or task.holder), task.title or task.public_id
    summary = redaction.secrets_in(f"{task.state_in_words}: {name}, for {client}")
    if has_command:
        url = reverse("admin:a2a_task_change", args=[task.pk])
        notice = ("task_finished", task.public_id, client, summary, url)
        transaction.on_commit(partial(notifications.tell_the_command, *notice), robust=True)
    if is_long:
        lines = (summary, task.project_path, task.error_message or task.result)
        outbox.tell("A task has ended.", "\n".join(filter(None, lines)))
