from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0012_no_secrets_in_command_lines"),
    ]

    operations = [
        migrations.AddField(
            model_name="root",
            name="no_commands",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Its files may be edited, but no command runs or writes in it.",
            ),
        ),
        migrations.AlterField(
            model_name="rootaccess",
            name="all_roots",
            field=models.BooleanField(
                default=True,
                help_text="Every root, and unless it is remote, later ones too. When off, it has only those listed below, which may be none.",
            ),
        ),
    ]
