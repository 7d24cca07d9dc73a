"""The hermes_* tools refuse bad input before anything is recorded."""

import pytest

from hermesbridge.models import Group


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("hermes_chat", {"message": " \n"}, "invalid_message"),
        ("hermes_chat", {"message": "x" * 32_769}, "message_too_large"),
        ("hermes_chat", {"message": "x", "mode": "later"}, "invalid_mode"),
        ("hermes_chat", {"message": "x", "profile": "other"}, "unsupported_profile"),
        ("hermes_chat", {"message": "x", "conversation_key": "k" * 257}, "invalid_conversation_key"),
        ("hermes_chat", {"message": "x", "token": "secret"}, "invalid_arguments"),
        ("hermes_task_wait", {"task_id": "x", "timeout": 301}, "invalid_timeout"),
        ("hermes_task_cancel", {"task_id": "x", "timeout": 61}, "invalid_timeout"),
        ("hermes_tasks_list", {"status": "done"}, "invalid_status"),
        ("hermes_contexts", {"action": "delete"}, "invalid_action"),
        ("hermes_contexts", {"action": "close"}, "context_not_found"),
        ("hermes_task_approve", {"task_id": "x", "approval_id": "y", "approve": True}, "not_allowed"),
    ],
)
def test_bad_input_has_its_own_code(tool_caller, tool, arguments, code):
    assert tool_caller(Group.DELEGATE).refusal(tool, **arguments).code == code
