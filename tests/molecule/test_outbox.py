"""How replies travel. Hermes is down, and switching Molecule off cancels each message, which gives it its reply."""

import ssl
import threading

import trustme

from tests.support.molecule import HEADER, Runtime
from tests.support.processes import eventually


def end_tasks(bridge):
    bridge.configure(molecule_enabled=False)


def delivery(bridge, message, columns="d.status, d.attempts"):
    joined = "molecule_delivery d JOIN molecule_message m ON m.id = d.message_id"
    return next(iter(bridge.sql(f"SELECT {columns} FROM {joined} WHERE m.name = ?", message)), None)


def becomes(bridge, message, *expected):
    eventually(lambda: delivery(bridge, message) == expected, f"{message} to be {expected}")


def test_a_cancelled_message_gets_a_reply_that_says_so_and_carries_the_secret(bridge, runtime):
    runtime.send(chat_id="c", message_id=None)
    end_tasks(bridge)
    [post] = runtime.wait(lambda: runtime.posts)
    [(task,)] = bridge.sql("SELECT task_public_id FROM molecule_delivery")
    assert post.headers[HEADER] == runtime.secret
    assert post.body == {
        "chat_id": "c",
        "content": "This message was cancelled before Hermes answered it.",
        "reply_to": None,
        "metadata": {"state": "canceled", "task_id": task, "thread_id": None},
    }


def test_a_reply_goes_to_its_own_callback_else_its_chats_last_else_the_default(bridge, runtime):
    bridge.configure(molecule_callback_url=f"{runtime.callback}/default")
    named = [("a", None), ("a", "/first"), ("a", None), ("a", "/second"), ("a", None), ("b", None)]
    sent = [runtime.send(chat_id=chat, callback_url=path and runtime.callback + path) for chat, path in named]
    end_tasks(bridge)
    runtime.wait(lambda: len(runtime.replies) == 6)
    arrived = [runtime.posts_for(message)[0].path.rpartition("/")[2] for message in sent]
    assert arrived == ["default", "first", "first", "second", "second", "default"]


def test_each_answer_of_a_callback_is_recorded_and_only_some_are_tried_again(bridge, runtime):
    statuses = (307, 400, 401, 404, 408, 429, 500, 503)
    for status in statuses:
        runtime.send(message_id=str(status))
    runtime.expected.remove(runtime.send(message_id="late"))

    def once(post):
        name = post.body["reply_to"]
        if name != "late" and not runtime.posts_for(name):
            return int(name), {"Location": f"{runtime.callback}/elsewhere"}
        return None

    runtime.fault = once
    end_tasks(bridge)
    for status in statuses:
        becomes(bridge, str(status), *(("failed", 1) if status < 408 else ("delivered", 2)))
        assert f"HTTP {status}" in delivery(bridge, str(status), "last_error")[0]
    becomes(bridge, "late", "stale", 1)
    assert {post.path for post in runtime.posts} == {"/a2a/reply"}


def test_replies_keep_their_order_and_a_dead_or_hanging_callback_holds_up_no_other_chat(bridge, runtime):
    dead, hanging, release = Runtime(0), Runtime(0).listen(), threading.Event()
    hanging.fault = lambda post: release.wait(60) and None
    try:
        held = [runtime.send(chat_id="dead", callback_url=dead.callback) for _ in range(3)]
        for _ in range(20):
            runtime.send(callback_url=hanging.callback)
        lively = runtime.send(chat_id="lively")
        end_tasks(bridge)
        runtime.reply_to(lively)
        eventually(lambda: "could not be reached" in delivery(bridge, held[0], "last_error")[0])
        assert (delivery(bridge, held[1]), hanging.posts) == (("waiting", 0), [])
        release.set()
        dead.listen().wait(lambda: len(dead.posts) == 3)
        assert [post.body["reply_to"] for post in dead.posts] == held
        hanging.wait(lambda: len(hanging.posts) == 20)
    finally:
        release.set()
        dead.close()
        hanging.close()


def test_the_admin_shows_a_failed_delivery_as_text_and_sends_it_again(bridge, runtime):
    message = runtime.send(chat_id="<b>chat</b>", peer_id="<i>ada</i>")
    runtime.fault = lambda post: (404, {})
    end_tasks(bridge)
    becomes(bridge, message, "failed", 1)
    pk, chat = delivery(bridge, message, "d.id, m.chat_id")
    page = f"molecule/delivery/{pk}/change/"
    lists = (f"molecule/delivery/?message__chat={chat}", f"molecule/delivery/?q={message}")
    for path in (page, *lists, "molecule/chat/", f"molecule/chat/{chat}/change/"):
        shown = bridge.admin.get(path)
        assert "&lt;b&gt;chat" in shown and "<b>chat" not in shown and "<i>ada" not in shown
        assert "chat/" in path or "HTTP 404" in shown
    again = f"molecule/delivery/{pk}/do/send_again/"
    assert f'action="/admin/{again}"' in bridge.admin.get(page)
    assert bridge.admin.http.get(f"{bridge.url}/admin/{again}").status_code == 405
    runtime.fault = lambda post: None
    assert bridge.admin.post(again, bridge.admin.form(page)).is_success
    becomes(bridge, message, "delivered", 2)
    bridge.admin.submit("molecule/delivery/", action="send_again", _selected_action=pk, index=0)
    becomes(bridge, message, "stale", 3)


def test_the_admin_starts_a_chat_afresh(bridge, runtime):
    runtime.send(chat_id="forgetful", peer_id="ada")
    [(chat, before)] = bridge.sql("SELECT id, conversation_id FROM molecule_chat")
    bridge.admin.submit("molecule/chat/", action="start_afresh", _selected_action=chat, index=0)
    runtime.send(chat_id="forgetful", peer_id="ada")
    assert bridge.sql("SELECT conversation_id FROM molecule_chat") != [(before,)]


def test_a_callback_that_is_no_longer_allowed_is_not_called(bridge, runtime):
    message = runtime.send()
    bridge.configure(hermes_a2a_url=f"http://127.0.0.1:{runtime.port}")
    end_tasks(bridge)
    becomes(bridge, message, "failed", 1)
    assert "would loop" in delivery(bridge, message, "last_error")[0]
    assert runtime.posts == []


def test_an_https_callback_gets_the_secret_only_once_its_certificate_is_trusted(bridge, runtime):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    runtime.go_down()
    message = runtime.listen(tls).send(callback_url=runtime.callback.replace("http:", "https:"))
    end_tasks(bridge)
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in str(delivery(bridge, message, "last_error")))
    assert runtime.posts == []
    bridge.stop()
    authority.cert_pem.write_to_path(bridge.folder / "authority.pem")
    bridge.env["SSL_CERT_FILE"] = str(bridge.folder / "authority.pem")
    bridge.start()
    assert runtime.reply_to(message)["metadata"]["state"] == "canceled"
