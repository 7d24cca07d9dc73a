from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0020_undo_by_path"),
    ]

    operations = [
        migrations.AddField(
            model_name="process",
            name="urls",
            field=models.JSONField(
                db_default=[], default=list, help_text="Where the ports that it listens on open.", verbose_name="links"
            ),
        ),
    ]
