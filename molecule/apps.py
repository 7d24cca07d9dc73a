from django.apps import AppConfig


class MoleculeConfig(AppConfig):
    name = "molecule"
    verbose_name = "Molecule"

    def ready(self) -> None:
        from a2a.ledger.events import task_ended
        from molecule import outbox

        task_ended.connect(outbox.queue_reply)
