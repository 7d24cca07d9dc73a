from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("a2a", "0001_initial"),
        ("hermesbridge", "0001_initial"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="chainlink",
            index=models.Index(condition=models.Q(("latest", False)), fields=["task"], name="link_superseded"),
        ),
        migrations.AddIndex(
            model_name="chainlink",
            index=models.Index(condition=models.Q(("withdrawn", True)), fields=["task"], name="link_withdrawn"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(fields=["holder", "key"], name="conversation_key"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["holder", "state"], name="task_of_holder_by_state"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["holder", "kind", "updated_at", "state"], name="task_of_holder_by_kind"),
        ),
    ]
