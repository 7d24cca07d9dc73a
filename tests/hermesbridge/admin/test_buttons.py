"""A button does what its message says, and a record's page leads to the records around it."""

import pytest

from a2a.models import Task, Worker
from hermesbridge import config
from hermesbridge.models import Group
from molecule import outbox, wire
from molecule.models import Delivery
from tests.support import records
from tests.support.files import put
from tools.models import Change, Process, Rule
from tools.models.commands import FlaggedFile


@pytest.mark.parametrize(("line", "shell"), [("rm -r d/zz", False), ("ls *", True), ("FOO=1 make", True)])
def test_a_refused_command_makes_a_rule_for_that_line_alone(admin, line, shell):
    assert "Added " in admin.save("tools/rule/add/", admin.form(f"tools/rule/add/?command={line}"))
    assert Rule.objects.values_list("command", "exact", "shell", "sandbox").get() == (line, True, shell, True)


def test_a_delivery_that_is_sent_again_during_an_attempt_goes_once_more(admin):
    records.fill("text")
    Delivery.objects.update(status="waiting")
    [under_way], _ = outbox.due({})
    assert "Back in the outbox" in admin.save(f"molecule/delivery/{under_way.pk}/do/send_again/", {})
    outbox.record_attempt(under_way.pk, wire.receipt(200, {}, ""), under_way.queued_at)
    assert [reply.pk for reply in outbox.due({})[0]] == [under_way.pk]


def test_a_running_worker_is_stopped_from_its_own_page(admin):
    records.fill("text")
    worker = Worker.objects.get()
    page = f"a2a/worker/{worker.pk}/"
    assert "Stop this worker" not in admin.get(f"{page}change/")
    Task.objects.filter(kind="worker").update(state="working")
    assert "Stop this worker" in admin.get(f"{page}change/")
    assert f"Stopping: {worker}." in admin.save(f"{page}do/stop/", {})
    assert Task.objects.get(cancel_requested=True).kind == "worker"


def test_a_flagged_file_leads_to_its_process_and_that_to_its_change(admin):
    records.fill("text")
    process, change, flagged = Process.objects.get(), Change.objects.get(), FlaggedFile.objects.get()
    FlaggedFile.objects.update(source=f"process {process.pk}", held="a\u202eb")
    Change.objects.update(cause="command", cause_id=process.pk, at=process.started_at)
    page = admin.get(f"tools/flaggedfile/{flagged.pk}/change/")
    assert f"/tools/process/{process.pk}/change/" in page and "\\u202e</mark>" in page
    assert f"/tools/change/{change.pk}/change/" in admin.get(f"tools/process/{process.pk}/change/")


def test_a_tasks_change_leads_to_the_task(admin):
    records.fill("text")
    task = Task.objects.first()
    Change.objects.update(cause="task", cause_id=task.public_id)
    assert f"/a2a/task/{task.pk}/change/" in admin.get(f"tools/change/{Change.objects.get().pk}/change/")


def test_a_conversation_is_listed_by_its_first_task(admin):
    records.fill("text")
    Task.objects.filter(kind="epic").update(title="Plan the garden")
    assert "Plan the garden" in admin.get("a2a/conversation/")


def test_an_epic_repeated_after_its_folder_was_mapped_says_so(admin, owner, folder, tool_caller):
    put(owner.hermes / "config.yaml", "toolsets: [kanban]\nplatform_toolsets: {api_server: [kanban]}\n")
    owner.run("root", "add", shop := folder("shop"))
    config.change({"hermes_backend": "a2a"})
    caller, epic = tool_caller(Group.DELEGATE, Group.WORKBENCH), {"epic": "Build it", "project_path": str(shop)}
    assert "No mapping" in caller("lead_delegate", **epic)["board_reason"]
    admin.save("a2a/project/add/", folder=str(shop), board="shop")
    again = caller("lead_delegate", **epic)
    assert again["deduplicated"] and "before its folder was mapped to board shop" in again["board_reason"]
