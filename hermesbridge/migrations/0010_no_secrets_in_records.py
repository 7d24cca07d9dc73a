import logging
import re
from pathlib import Path

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Q
from django.utils import timezone

from hermesbridge.lib import redaction

logger = logging.getLogger(__name__)

REQUEST = re.compile(r" asks to run: (.*)(?= \(http://)")


def erase_secrets(apps: Apps, _editor: object) -> None:
    records = apps.get_model("hermesbridge", "AuditRecord").objects
    for pk, subject, detail in records.order_by().values_list("pk", "subject", "detail").iterator():
        kept = redaction.secrets_in(subject), redaction.secrets_in(detail)
        if kept != (subject, detail):
            records.filter(pk=pk).update(subject=kept[0][:1000], detail=kept[1][:1000])
    approvals = apps.get_model("hermesbridge", "Approval").objects
    may_be_answered = Q(
        state__in=("waiting", "answering", "unconfirmed"), outlives_server=True, lapses_at__gt=timezone.now()
    )
    for pk, command in approvals.exclude(may_be_answered).values_list("pk", "command").iterator():
        if (line := redaction.command_line(command)) != command:
            approvals.filter(pk=pk).update(command=line)


def erase_secrets_in_logs(_apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    # The folder is found from the database, since a command that only looks migrates a copy of that elsewhere.
    logs = Path(editor.connection.settings_dict["NAME"]).parent / "logs"
    for file in logs.glob("*.log*"):
        try:
            with open(file, "r+", encoding="utf-8", errors="surrogateescape", newline="") as log:
                text = log.read()
                kept = REQUEST.sub(without_secrets, text)
                if kept != text:
                    log.seek(0)  # In place, since this process's own output may go to the file.
                    log.write(kept)
                    log.truncate()
        except OSError as error:
            logger.warning("%s may hold secrets, which could not be erased (%s). Delete it.", file, error.strerror)


def without_secrets(request: re.Match[str]) -> str:
    line = request[1].replace("\\n", "\n")
    return " asks to run: " + redaction.command_line(line).replace("\n", "\\n")


class Migration(migrations.Migration):
    dependencies = [("hermesbridge", "0009_diffs_of_approvals")]
    operations = [
        migrations.RunPython(erase_secrets, migrations.RunPython.noop),
        migrations.RunPython(erase_secrets_in_logs, migrations.RunPython.noop),
    ]
