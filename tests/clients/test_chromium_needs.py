"""The list of what needs the owner, in a real browser and with real Hermes."""

import socket
import subprocess
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.approvals import Asker, set_up_asking
from tests.support.browser import go, signed_in
from tests.support.delegating import Delegate
from tests.support.model import fail, say, script
from tests.support.molecule import switch_on
from tests.support.processes import PEERS, eventually

BLOCK_A_CARD = """
from hermes_cli import kanban_db as kb
db = kb.connect(board="default")
kb.block_task(db, kb.create_task(db, title="Sow <b>beans</b>"), reason="Needs seeds.")
"""


@pytest.fixture(scope="module")
def bridge(new_bridge, shared_hermes):
    bridge = new_bridge(shared_hermes.home)
    set_up_asking(bridge)
    return bridge.start()


@pytest.fixture(scope="module")
def page(browser, bridge):
    with signed_in(browser, bridge, viewport={"width": 1280, "height": 800}) as page:
        yield page


@pytest.fixture(scope="module")
def boss(bridge):
    return Delegate(bridge, "boss", "--allow", "workbench,delegate")


def need(page, text):
    return page.locator("#panel-needs_you .need", has_text=text)


def test_a_question_is_answered_in_the_list_and_typing_holds_back_no_new_request(page, bridge, boss, model):
    expect(page.locator("#panel-needs_you")).to_contain_text("Nothing needs you")
    boss.ask(script(say("[INPUT_REQUIRED] Which colour?")), title="Paint the shed")
    question = need(page, "Which colour?")
    for named in ("Paint the shed", "boss", str(bridge.folder / "project")):
        expect(question).to_contain_text(named)

    answer = script(say("Painted."))
    question.get_by_label("Your answer").fill(answer)
    approval_id, _ = Asker(bridge, "desk").ask("touch made")
    expect(page.locator("#panel-needs_you .approval")).to_contain_text("touch made")
    expect(question.get_by_label("Your answer")).to_be_focused()
    question.get_by_role("button", name="Answer").click()
    eventually(lambda: page.title() and model.turns(answer), "Hermes to get the answer")
    expect(question).to_have_count(0)
    bridge.run("deny", approval_id)


def test_a_failed_task_and_a_blocked_card_stay_until_they_are_dealt_with(page, boss, model, shared_hermes):
    prompt = script(fail(401))
    first = boss.ask(prompt, title="Mend the gate")
    subprocess.run([PEERS / "python", "-c", BLOCK_A_CARD], cwd=shared_hermes.folder, env=shared_hermes.env, check=True)
    page.reload()
    expect(need(page, "Sow <b>beans</b>")).to_contain_text("Needs seeds.")
    expect(need(page, "Sow").get_by_role("button", name="Unblock")).to_be_visible()
    need(page, "Sow").get_by_role("button", name="Dismiss").click()
    expect(need(page, "Sow")).to_have_count(0)

    failed = need(page, "Mend the gate")
    expect(failed).to_contain_text("boss")
    first_page = f"a[href*='{boss.page(first['bridge_task_id'])}']"
    expect(failed.locator(first_page)).to_be_visible()
    failed.get_by_role("button", name="Send again").click()
    expect(failed.locator(first_page)).to_have_count(0)
    expect(failed).to_have_count(1)  # It has failed again.
    failed.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#panel-needs_you")).to_contain_text("Nothing needs you")


def test_the_kill_switch_stays_in_sight_and_the_list_of_approvals_follows(page, bridge):
    go(page, "Approvals")
    client = Asker(bridge, "busy")
    for number in range(4):
        client.ask(f"touch file{number}")
    expect(page.locator("#result_list .badge", has_text="Waiting")).to_have_count(4)

    go(page, "Dashboard")
    page.locator(".approval").last.scroll_into_view_if_needed()
    switch = page.get_by_role("button", name="Kill switch", exact=True)
    expect(switch).to_be_in_viewport()
    switch.click()
    expect(page.locator("#header").get_by_text("Kill switch on")).to_be_visible()
    expect(page.locator(".approval")).to_have_count(0)
    bridge.configure(read_only=False)
    expect(switch).to_be_visible()


def test_molecules_failures_are_listed_and_its_settings_do_not_call_them_well(page, bridge, shared_hermes):
    with closing(switch_on(bridge, "a-long-shared-secret", molecule_profile="default")) as runtime:
        eventually(runtime.is_healthy, "the listener")
        runtime.fault = lambda _post: (400, {})
        runtime.send(script(say("Hello.")), peer_id="ada")
        reply = need(page, "Reply to ada")
        expect(reply).to_contain_text("400")
        runtime.fault = lambda _post: None
        reply.get_by_role("button", name="Send again").click()
        eventually(lambda: page.title() and runtime.replies, "the reply")
        expect(reply).to_have_count(0)
    assert bridge.sql("SELECT title FROM a2a_task WHERE kind = 'molecule'") == [("Molecule message from ada",)]

    with socket.create_server(("127.0.0.1", 0)) as holder:
        bridge.configure(molecule_port=holder.getsockname()[1])
        expect(need(page, "Molecule cannot listen")).to_contain_text("in use")
    expect(need(page, "Molecule cannot listen")).to_have_count(0)

    go(page, "Molecule settings")
    expect(page.locator("#health")).to_contain_text("gateway answers as profile default")
    shared_hermes.kill()
    page.reload()
    expect(page.locator("#health .state.bad", has_text="molecule:gateway")).to_be_visible()
    expect(page.locator("#health")).not_to_contain_text("Every check passes")
