"""Rules from before these terms existed keep their reach, and no call gets more time than the owner gave."""

from typing import Any

from django.db import migrations, models


def keep_as_it_was(apps: Any, schema_editor: Any) -> None:
    apps.get_model("tools", "Rule").objects.update(read_protected=True, git_config=True)
    apps.get_model("tools", "WorkbenchSettings").objects.update(max_exec_timeout=models.F("exec_timeout"))


class Migration(migrations.Migration):
    dependencies = [("tools", "0004_rule_terms")]

    operations = [migrations.RunPython(keep_as_it_was, migrations.RunPython.noop)]
