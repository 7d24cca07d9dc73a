from django.apps.registry import Apps
from django.db import migrations

from hermesbridge.lib import redaction


def erase_secrets(apps: Apps, _editor: object) -> None:
    events = apps.get_model("a2a", "TaskEvent").objects
    for pk, detail in list(events.filter(name="approval_requested").values_list("pk", "detail")):
        if (line := redaction.command_line(detail)) != detail:
            events.filter(pk=pk).update(detail=line)
    tasks = apps.get_model("a2a", "Task").objects
    for column, key in (("steps", "preview"), ("refused_approvals", "command")):
        for pk, entries in tasks.order_by().values_list("pk", column).iterator():
            kept = [entry | {key: redaction.command_line(entry[key])} for entry in entries]
            if kept != entries:
                tasks.filter(pk=pk).update(**{column: kept})


class Migration(migrations.Migration):
    dependencies = [("a2a", "0007_confined_tasks")]
    operations = [migrations.RunPython(erase_secrets, migrations.RunPython.noop)]
