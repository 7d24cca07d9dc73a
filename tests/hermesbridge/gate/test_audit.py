"""What a call's record says."""

import asyncio

import pytest

from hermesbridge import config, links
from hermesbridge.gate import audit
from hermesbridge.models import AuditRecord, Client, Group
from tests.support.files import put

PATCH = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-{}\n+after\n"


@pytest.fixture
def caller(owner, tool_caller):
    put(owner.folder / "project/a.txt", "private words\n")
    put(owner.folder / "project/.env", "KEY=1\n")
    owner.run("root", "add", owner.folder / "project")
    config.change({"read_only": "false", "allow_patch": "true"})
    return tool_caller(Group.WORKBENCH)


def records():
    asyncio.run(audit.flush())
    return list(AuditRecord.objects.calls().order_by("id"))


def test_the_refusal_of_one_path_shows(owner, caller):
    assert "private words" in caller("read", paths=["a.txt", ".env"])
    [record] = records()
    assert (record.outcome, ".env" in record.detail, "a.txt" in record.detail) == ("partly_refused", True, False)
    assert "partly_refused" in owner.run("audit", "--refused")


def test_refusals_with_one_code_keep_their_own_reasons(owner, caller):
    patch = PATCH.format("private words")
    owner.run("root", "add", owner.folder / "project", "--read-only")
    caller.refusal("apply_patch", patch=patch)
    Client.objects.update(read_only=True)
    caller.refusal("apply_patch", patch=patch)
    config.change({"read_only": "true"})
    caller.refusal("apply_patch", patch=patch)
    assert ({each.outcome for each in records()}, len({each.detail for each in records()})) == ({"read_only"}, 3)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("apply_patch", {"patch": PATCH.format("private guess")}),
        ("apply_patch", {"patch": "*** Begin Patch\n*** Update File: a.txt\n@@ private\n-x\n+y\n*** End Patch\n"}),
        ("apply_patch", {"patch": "*** Begin Patch\nprivate line\n*** End Patch\n"}),
        ("find", {"text": "private(", "regex": True}),
    ],
)
def test_a_reason_quotes_neither_a_file_nor_what_was_sent(caller, tool, arguments):
    caller.refusal(tool, **arguments)
    [record] = records()
    assert record.detail and "private" not in record.detail


def test_a_record_leads_to_its_change(caller):
    change_id = caller("apply_patch", patch=PATCH.format("private words"))["change_id"]
    assert links.pages_of(records()[0].links) == [links.PageLink("change", f"/admin/tools/change/{change_id}/change/")]
