from django.apps import AppConfig
from django.db.models.signals import post_delete, post_save


class IdentityConfig(AppConfig):
    name = "identity"

    def ready(self) -> None:
        from identity import models, snapshot

        for model in (models.Peer, models.Account, models.Board, models.IdentitySettings):
            for signal in (post_save, post_delete):
                signal.connect(snapshot.publish_on_commit, sender=model)
