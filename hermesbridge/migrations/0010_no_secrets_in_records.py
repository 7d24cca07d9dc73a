from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Q
from django.utils import timezone

from hermesbridge.lib import redaction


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


class Migration(migrations.Migration):
    dependencies = [("hermesbridge", "0009_diffs_of_approvals")]
    operations = [migrations.RunPython(erase_secrets, migrations.RunPython.noop)]
