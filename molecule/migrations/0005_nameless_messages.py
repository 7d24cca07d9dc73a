"""A message notes whether it was nameless, as all in the shared conversation were."""

from typing import Any

from django.db import migrations, models


def mark_shared(apps: Any, schema_editor: Any) -> None:
    apps.get_model("molecule", "Message").objects.filter(task__sender_id="shared-conversation").update(is_nameless=True)


class Migration(migrations.Migration):
    dependencies = [
        ("molecule", "0004_earlier_installs_become_private"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="is_nameless",
            field=models.BooleanField(
                db_default=False, default=False, help_text="It came in the stock runtime's form."
            ),
        ),
        migrations.RunPython(mark_shared, migrations.RunPython.noop),
    ]
