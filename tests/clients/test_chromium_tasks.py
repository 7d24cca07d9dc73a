"""The owner follows, steers and answers tasks of real Hermes in a real browser."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support import records
from tests.support.browser import A_REFRESH_MS, go, press, signed_in
from tests.support.delegating import Delegate
from tests.support.model import call, drip, fail, say, script

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def boss(new_bridge, shared_hermes, project):
    bridge = new_bridge(shared_hermes.home)
    bridge.add_root(project)
    bridge.configure(hermes_bin=str(shared_hermes.binary))
    bridge.configure(read_only=False, allow_exec=True, allow_patch=True, unlisted_commands="sandbox")
    return Delegate(bridge.start(), "boss", "--allow", "workbench,delegate")


@pytest.fixture(scope="module")
def page(browser, boss):
    with signed_in(browser, boss.bridge) as page:
        yield page


def test_a_question_is_answered_and_the_work_then_shows_with_its_diff_and_its_failed_step(page, boss, project, model):
    go(page, "Tasks")
    boss.ask(script(say("[INPUT_REQUIRED] Which colour?")), title="Paint it")
    row = page.locator("#result_list tr", has_text="Paint it")
    expect(row).to_contain_text("Asked a question")
    expect(row).to_contain_text(project.name)
    row.get_by_role("link").click()
    expect(page.locator("#result")).to_have_text("Which colour?")
    steps = [call("terminal", command="exit 3"), call("write_file", path="colour.txt", content="teal\n")]
    page.get_by_label("Your answer").fill(script(*steps, say("It is teal.", after="seen")))
    press(page, "Send the answer")
    page.get_by_role("link", name="Follow the new task").click()
    expect(page.locator("#steps .faulty summary")).to_contain_text("exit 3 Exit code 3")
    model.release("seen")
    expect(page.locator("#outcome .state")).to_contain_text("Done after")
    expect(page.locator("#files .added .code")).to_have_text("teal")
    assert page.locator("#result").bounding_box()["y"] < 400
    page.get_by_label("Take back colour.txt").check()
    press(page, "Take back 1 file…")
    press(page, "Undo in 1 file")
    expect(page.locator(".messagelist")).to_contain_text("Undone")
    assert not (project / "colour.txt").exists()


def test_a_task_shows_its_prompt_steps_and_text_as_it_goes(page, boss, model):
    bridge = boss.bridge
    prompt = script(call("terminal", command="echo $((6 * 7))000"), drip("Half way", " there.", after="the page"))
    bridge.configure(max_concurrent_tasks=0)
    boss.start(prompt, title="Work it out", conversation_key="sums")
    go(page, "Tasks")
    page.get_by_role("link", name="Work it out").click()
    expect(page.locator("#outcome .state")).to_contain_text("Queued")
    bridge.configure(max_concurrent_tasks=4)
    expect(page.locator("#so-far")).to_contain_text("Half way")
    expect(page.locator("#steps")).to_contain_text("terminal")
    model.release("the page")
    expect(page.locator("#result")).to_contain_text("Half way there.")
    expect(page.locator("#prompt")).to_contain_text(prompt)
    expect(page.locator("#steps")).to_contain_text("42000")
    expect(page.locator("#content")).not_to_contain_text("may have run")
    assert bridge.sql("SELECT DISTINCT prompt FROM a2a_task") == [("",)]

    page.get_by_role("link", name="sums").click()
    press(page, "Close this conversation")
    expect(page.locator(".messagelist")).to_contain_text("Closed: ")
    assert bridge.sql("SELECT status FROM a2a_conversation WHERE key = 'sums'") == [("closed",)]


def test_the_earlier_steps_of_a_long_task_are_a_click_away(page, boss, shared_hermes):
    task_id = boss.ask(script(say("The first.")), conversation_key="long")["task_id"]
    with closing(sqlite3.connect(shared_hermes.home / "state.db")) as store, store:
        [(session,)] = store.execute("SELECT session_id FROM messages WHERE content = 'The first.'")
        more = "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, 'assistant', ?, 1)"
        store.executemany(more, [(session, f"Step {number}") for number in range(2, 310)])
    page.goto(f"{boss.bridge.url}/admin/{boss.page(task_id)}change/")
    expect(page.locator("#steps summary").last).to_contain_text("Step 309")
    page.get_by_role("link", name="Show the 9 earlier steps").click()
    expect(page.locator("#steps summary")).to_have_count(9)
    expect(page.locator("#steps summary").first).to_contain_text("The first.")


def test_a_failed_task_is_sent_again_with_its_prompt(page, boss, model):
    prompt = script(call("read_file", path="absent"), fail(401))
    page.goto(f"{boss.bridge.url}/admin/{boss.page(boss.ask(prompt)['task_id'])}change/")
    expect(page.locator("#message")).to_have_value(prompt)
    page.get_by_role("button", name="Send it again").dblclick()
    page.get_by_role("link", name="See what followed").click()
    expect(page.locator("#outcome .state")).to_contain_text("Failed")
    assert len(model.turns(prompt)) == 2
    page.goto(f"{boss.bridge.url}/admin/hermesbridge/auditrecord/?q=hermes_chat")
    expect(page.locator("#result_list tbody tr").first.locator(".bad")).to_be_visible()


@pytest.mark.hermes(since="0.20")
def test_a_correction_that_is_being_typed_outlasts_news_of_the_task(page, boss, project):
    waits = [call("terminal", command=f"until [ -e {name} ]; do sleep 0.05; done") for name in ("first", "second")]
    task_id = boss.start(script(*waits, say("Done.")))
    page.goto(f"{boss.bridge.url}/admin/{boss.page(task_id)}change/")
    page.get_by_label("Steer it").fill("Use tabs.")
    (project / "first").touch()
    expect(page.locator("#steps summary").last).to_contain_text("second")
    press(page, "Send the correction")
    expect(page.locator(".correction")).to_contain_text("Use tabs.")
    (project / "second").touch()
    expect(page.locator(".correction")).to_have_text("Hermes has read a correction")


def test_a_board_keeps_current_and_a_card_opens_and_is_unblocked(page, boss, shared_hermes):
    shared_hermes.run("kanban", "create", "Lay the <i>path</i>", "--body", "Use gravel.")
    page.goto(f"{boss.bridge.url}/admin/a2a/kanbanboard/default/")
    with closing(sqlite3.connect(shared_hermes.home / "kanban.db")) as board, board:
        board.execute("UPDATE tasks SET status = 'blocked'")
    page.clock.run_for(A_REFRESH_MS)
    page.locator("#board section", has_text="Blocked 1").get_by_role("link", name="Lay the <i>path</i>").click()
    expect(page.locator("#card")).to_contain_text("Use gravel.")
    page.get_by_role("button", name="Unblock").dblclick()
    expect(page.locator("#card .state")).not_to_contain_text("Blocked")
    expect(page.locator(".messagelist .error")).to_have_count(0)


def test_an_epic_a_worker_and_a_flagged_file_lead_to_their_work(page, boss):
    bridge = boss.bridge
    records.fill_in(bridge, "target")
    [(change,)] = bridge.sql("SELECT id FROM tools_change WHERE client_name = 'filled'")
    [(worker_task,)] = bridge.sql("SELECT public_id FROM a2a_task WHERE kind = 'worker'")
    bridge.sql("UPDATE a2a_task SET change_id = ? WHERE kind = 'worker'", change)
    bridge.sql("UPDATE tools_change SET task_id = ? WHERE id = ?", worker_task, change)
    bridge.sql("UPDATE tools_flaggedfile SET source = ?, path = '/nowhere/link'", f"change {change}")
    bridge.sql("UPDATE a2a_epic SET board = 'default'")

    def open_first(records_of):
        page.goto(f"{bridge.url}/admin/{records_of}/")
        page.locator("#result_list tbody th a").first.click()

    for records_of in ("tools/flaggedfile", "a2a/worker"):
        open_first(records_of)
        expect(page.locator(".file .added .code")).to_have_text("target")
        expect(page.locator(f".review form[action*='/change/{change}/undo/']")).to_be_visible()
        expect(page.locator(f"#content a[href*='{boss.page(worker_task)}']").first).to_be_visible()

    open_first("a2a/epic")
    page.locator(".field-its_task a").click()
    page.locator("#content a[href*='/a2a/epic/']").first.click()
    page.locator(".field-its_board a").click()
    expect(page.locator("#content h1")).to_have_text("Board default")
