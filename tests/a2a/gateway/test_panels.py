"""The dashboard, while real Hermes works."""

import re

from tests.support.model import call, say, script


def test_a_running_task_can_be_stopped(bridge, client, model):
    assert "Reachable" in bridge.admin.panel("hermes")
    task = client.start(script(say("Never.", after="the dashboard")))
    client.reaches(task, "working")
    row = next(row for row in bridge.admin.panel("tasks").split("<tr>") if task in row)
    assert "Dashboard" in bridge.admin.press(row, "Stop")
    model.release("the dashboard")
    assert client.end_of(task)["state"] == "canceled"


def test_an_approval_is_shown_as_text_and_answered(bridge, client, tmp_path):
    def tokens():
        return int(re.search(r"([\d,]+)</strong> tokens", bridge.admin.panel("last_day"))[1].replace(",", ""))

    (victim := tmp_path / "<b>victim").mkdir()
    before, task = tokens(), client.start(script(call("terminal", command=f"rm -rf '{victim}'"), say("Done.")))
    client.until(task, lambda task: "approval" in task)
    panel = bridge.admin.panel("needs_you")
    assert "&lt;b&gt;victim" in panel
    assert "Approved once:" in bridge.admin.press(panel, "Approve once", choice="approve")
    used = client.end_of(task)["usage"]["total_tokens"]
    assert not victim.exists()
    assert tokens() >= before + used > before
