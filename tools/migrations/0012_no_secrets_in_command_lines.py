from django.apps.registry import Apps
from django.db import migrations

from hermesbridge.lib import redaction

COLUMNS = (("Process", "command", 1000), ("Change", "label", 300), ("Checkpoint", "label", 300))


def erase_secrets(apps: Apps, _editor: object) -> None:
    for model, column, length in COLUMNS:
        rows = apps.get_model("tools", model).objects
        for pk, line in rows.order_by().values_list("pk", column).iterator():
            if (kept := redaction.command_line(line)) != line:
                rows.filter(pk=pk).update(**{column: kept[:length]})


class Migration(migrations.Migration):
    dependencies = [("tools", "0011_caps_on_commands")]
    operations = [migrations.RunPython(erase_secrets, migrations.RunPython.noop)]
