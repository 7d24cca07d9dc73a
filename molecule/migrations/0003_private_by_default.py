from django.db import migrations, models

import hermesbridge.fields


class Migration(migrations.Migration):
    dependencies = [
        ("molecule", "0002_reusable_message_ids"),
    ]

    operations = [
        migrations.AddField(
            model_name="moleculesettings",
            name="sharing_offer",
            field=models.CharField(
                choices=[("not_due", "Not Due"), ("shown", "Shown"), ("answered", "Answered")],
                db_default="not_due",
                default="not_due",
                editable=False,
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="moleculesettings",
            name="molecule_enabled",
            field=models.BooleanField(
                default=False,
                help_text="Takes messages from a Molecule runtime and has Hermes answer them. Choose a profile first. Turning it on makes a secret if there is none. Turning it off cancels the messages that are not yet answered.",
                verbose_name="answer Molecule",
            ),
        ),
        migrations.AlterField(
            model_name="moleculesettings",
            name="molecule_secret",
            field=hermesbridge.fields.SecretField(
                blank=True,
                help_text="The runtime's MOLECULE_A2A_PLATFORM_SHARED_SECRET, which replies carry too. Emptying it while Molecule is on lets in any program of any user on this machine, and nothing else.",
                max_length=500,
                verbose_name="shared secret",
            ),
        ),
        migrations.AlterField(
            model_name="moleculesettings",
            name="molecule_shared_conversation",
            field=models.BooleanField(
                default=False,
                help_text="The stock runtime names no sender, and makes up a new chat for each message. With this on, all such messages share one conversation, and each can see the earlier ones. With it off, each starts afresh.",
                verbose_name="one conversation for nameless senders",
            ),
        ),
    ]
