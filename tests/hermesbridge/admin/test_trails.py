"""From a worker, an epic or a process, the owner gets to the work itself."""

import json

from a2a.models import Epic, Task, Worker
from hermesbridge import config
from hermesbridge.models import Approval, Group
from tests.support import records
from tests.support.files import put
from tools.commands import records as process_records
from tools.models import Change, Process
from tools.models.commands import FlaggedFile


def test_a_workers_page_has_its_task_its_diff_and_the_way_back(admin):
    records.fill("target")
    change, run = Change.objects.get(), Task.objects.get(kind="worker")
    Task.objects.filter(pk=run.pk).update(change_id=change.pk)
    page = admin.get(f"a2a/worker/{Worker.objects.get().pk}/change/")
    assert all(part in page for part in (f"/a2a/task/{run.pk}/", '"code">target<', f"/change/{change.pk}/undo/"))


def test_an_epic_has_a_name_and_links_and_is_asked_about_again_when_sent_again(admin, owner, folder, tool_caller):
    put(owner.hermes / "config.yaml", "toolsets: [kanban]\nplatform_toolsets: {api_server: [kanban]}\n")
    owner.run("root", "add", shop := folder("shop"))
    config.change({"hermes_backend": "a2a", "read_only": False})
    caller = tool_caller(Group.DELEGATE, Group.WORKBENCH)
    caller("lead_delegate", epic="# Build the cart\nWith refunds.", project_path=str(shop))
    epic = Epic.objects.get()
    page = admin.get(f"a2a/epic/{epic.pk}/change/")
    assert "<h1>Build the cart</h1>" in page and "/kanbanboard/default/" in page
    assert f"/a2a/epic/{epic.pk}/" in admin.get(f"a2a/task/{epic.task_id}/change/")

    admin.save(f"a2a/task/{epic.task_id}/do/cancel_selected/", {})
    assert "transcript lacks this" in admin.save(f"a2a/task/{epic.task_id}/send_again/", {})
    assert "It is sent again" in admin.save(f"a2a/task/{epic.task_id}/send_again/", {"message": "Build it."})
    again = Epic.objects.first()
    assert (again.task.kind, again.board, again.approved) == ("epic", "default", False) and again != epic
    assert Approval.objects.get(state="waiting").command.strip() == "Build it." and again.mark in again.task.prompt


def test_a_servers_link_is_shown_until_its_command_ends(admin, owner):
    records.fill("text")
    pk, url = Process.objects.get().pk, "http://shop.localhost:5173/"
    process_records.note_urls(pk, [url])
    for page in ("", "tools/process/", f"tools/process/{pk}/change/"):
        assert f'href="{url}" target="_blank"' in admin.get(page)
    assert url in owner.run("processes") and url in owner.run("processes", "show", pk)
    process_records.close_record(pk, 0, "")
    assert json.loads(owner.run("processes", "show", pk, "--json"))["urls"] == []


def test_a_flagged_files_page_has_its_diff_the_way_back_and_its_task(admin):
    records.fill("target")
    change, task = Change.objects.get(), Task.objects.first()
    Change.objects.update(cause="command", cause_id="7", task_id=task.public_id)
    FlaggedFile.objects.update(source="process 7", path="/nowhere/link")
    page = admin.get(f"tools/flaggedfile/{FlaggedFile.objects.get().pk}/change/")
    assert all(part in page for part in (f"/a2a/task/{task.pk}/", '"code">target<', f"/change/{change.pk}/undo/"))
