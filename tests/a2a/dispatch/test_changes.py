"""What a start does with the checkpoints that a killed server left."""

from a2a.dispatch import changes
from a2a.ledger import submit
from a2a.ledger.conversations import Holder
from a2a.models import Task
from hermesbridge import hooks
from hermesbridge.auth import clients
from tools.models.changes import Checkpoint


def test_one_that_was_never_noted_on_its_task_is_dropped_and_no_other(owner):
    submit.submit(submit.Submission(Holder.of(clients.as_caller(clients.add("coder", []))), "Tidy up."))
    Task.objects.update(checkpoint="noted")
    for token, cause in {"noted": "task", "lost": "task", "lost too": "worker", "running": "command"}.items():
        Checkpoint.objects.create(token=token, cause=cause, roots=[], last_change=0)
    changes.drop_unnamed()
    assert set(Checkpoint.objects.values_list("token", flat=True)) == {"noted", "running"}
    assert changes.drop_unnamed in hooks.startup_steps
