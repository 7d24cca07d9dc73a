import django.core.validators
from django.apps.registry import Apps
from django.db import migrations, models


def mark_unwitnessed(apps: Apps, _editor: object) -> None:
    """Earlier versions only scanned, so their commands and tasks may hold the owner's work."""
    changes = apps.get_model("tools", "Change").objects
    changes.filter(cause__in=["command", "task", "worker"]).update(witnessed=False)


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0018_guard_records_as_json"),
    ]

    operations = [
        migrations.AddField(
            model_name="change",
            name="ran_long",
            field=models.BooleanField(default=False, help_text="With no witness: whether it ran for over a minute."),
        ),
        migrations.AddField(
            model_name="change",
            name="witnessed",
            field=models.BooleanField(
                default=True, help_text="Whether it is known who wrote its files. If not, some may be your own work."
            ),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="project",
            field=models.TextField(blank=True, help_text="The repository or root in which it works."),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="witnessed",
            field=models.BooleanField(default=False, help_text="Whether its writes are witnessed."),
        ),
        migrations.AddField(
            model_name="root",
            name="partial_undo",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Work with no witness may run in it, though undo cannot keep a copy of all that it holds.",
            ),
        ),
        migrations.AddField(
            model_name="workbenchsettings",
            name="undo_megabytes",
            field=models.PositiveIntegerField(
                db_default=8192,
                default=8192,
                help_text="How many megabytes of earlier contents undo keeps, and so the most that one command may destroy.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(100000000),
                ],
                verbose_name="undo size",
            ),
        ),
        migrations.AddField(
            model_name="workbenchsettings",
            name="witness_commands",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Lets the full sandbox see each write of a command, so that undo can tell its work from yours.",
            ),
        ),
        migrations.AlterField(
            model_name="change",
            name="cause",
            field=models.CharField(
                choices=[
                    ("patch", "Patch"),
                    ("command", "Command"),
                    ("task", "Task"),
                    ("worker", "Worker"),
                    ("undo", "Undo"),
                    ("unknown", "Unknown"),
                ],
                db_index=True,
                default="patch",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="change",
            name="overlapped",
            field=models.BooleanField(
                default=False, help_text="With no witness: whether something else ran there at the same time."
            ),
        ),
        migrations.AlterField(
            model_name="checkpoint",
            name="cause",
            field=models.CharField(
                choices=[
                    ("patch", "Patch"),
                    ("command", "Command"),
                    ("task", "Task"),
                    ("worker", "Worker"),
                    ("undo", "Undo"),
                    ("unknown", "Unknown"),
                ],
                max_length=10,
            ),
        ),
        migrations.RunPython(mark_unwitnessed, migrations.RunPython.noop),
    ]
