from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("a2a", "0002_list_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="task",
            name="repeatable_send",
            field=models.JSONField(
                blank=True,
                help_text="The request, until Hermes accepts it, if Hermes would know a repeat of it.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="worker",
            name="session_id",
            field=models.CharField(
                blank=True, help_text="The Hermes session that its latest run resumes.", max_length=200
            ),
        ),
    ]
