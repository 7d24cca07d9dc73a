"""What must hold of every admin page, whichever app it belongs to."""

import html
import re
from datetime import UTC, datetime

import pytest
from django.contrib import admin
from django.contrib.admin.helpers import AdminReadonlyField
from django.contrib.auth.models import User
from django.db import connection
from django.urls import reverse

from a2a.ledger import events
from a2a.models import Conversation, Task
from hermesbridge import config
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import RecordList
from hermesbridge.models import AuditRecord, Client
from tests.support import records
from tests.support.steps import steps_of
from tools.models import Change, Process, RemoteRule

pytestmark = pytest.mark.django_db(transaction=True)

HOSTILE = '"><marquee onstart=alert(1)>{{7|add:7}}'


@pytest.fixture
def browser(client, dead_url):
    config.change({"hermes_a2a_url": dead_url})
    records.fill(HOSTILE)
    client.force_login(User.objects.create_superuser("owner"))
    return client


def pages():
    yield from ("/admin/", "/admin/panels/", "/admin/password_change/")
    for model, model_admin in admin.site._registry.items():
        listing = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        yield from (f"/admin/{model._meta.app_label}/", listing)
        if model._meta.proxy or model._meta.model_name.endswith("settings"):
            continue
        assert model.objects.exists(), f"Add a {model.__name__} to tests/support/records.py."
        for row in model.objects.all():
            yield f"{listing}{row.pk}/change/"
        if not isinstance(model_admin, RecordAdmin) and model is not User:
            yield from (f"{listing}{row.pk}/delete/", f"{listing}{row.pk}/history/")
            if model is not RemoteRule:  # Only the answer to a request makes one.
                yield f"{listing}add/"


def fields_without_help(context):
    inlines = [form for formset in context["inline_admin_formsets"] for form in formset]
    for form in (context["adminform"], *inlines):
        for shown in (shown for fieldset in form for line in fieldset for shown in line):
            if isinstance(shown, AdminReadonlyField):
                if not shown.field["help_text"]:
                    yield shown.field["name"]
            elif not shown.field.help_text and not shown.field.is_hidden:
                yield shown.field.name


@pytest.mark.heavy
def test_every_page_renders_with_help_for_each_field_and_text_as_text(browser):
    unexplained, showing_the_text = {}, set()
    for page in dict.fromkeys(pages()):
        response = browser.get(page)
        assert response.status_code == 200, page
        assert "<marquee" not in response.text, page
        assert "See logs/server.log" not in response.text, page
        assert not re.search(r'(src|<link[^>]* href)="(https?:)?//', response.text), page
        if html.escape(HOSTILE) in response.text:
            showing_the_text.add(page)
        if "adminform" in response.context and (names := list(fields_without_help(response.context))):
            unexplained[page] = names
    assert not unexplained
    assert "/admin/" in showing_the_text
    assert len(showing_the_text) > 25


def test_no_record_can_be_added_changed_or_deleted(browser):
    for model, model_admin in admin.site._registry.items():
        if isinstance(model_admin, RecordAdmin) and not model._meta.proxy:
            listing, pk = f"/admin/{model._meta.app_label}/{model._meta.model_name}/", model.objects.first().pk
            for page in ("add/", f"{pk}/change/", f"{pk}/delete/"):
                assert browser.post(listing + page, {"post": "yes"}).status_code == 403, listing + page
            assert browser.post(f"{listing}{pk}/do/delete_selected/", {"post": "yes"}).status_code == 404


def test_no_page_shows_a_secret(browser):
    secrets = [key for key, field in config.fields().items() if type(field).__name__ == "SecretField"]
    config.change(dict.fromkeys(secrets, "hunter2-hunter2-hunter2"))
    config.change({"hermes_backend": "a2a"})
    assert len(secrets) >= 3
    for page in {page for page in pages() if "settings" in page or page == "/admin/"}:
        response = browser.get(page)
        assert (response.status_code, "hunter2" in response.text) == (200, False), page


def test_times_are_in_the_browsers_zone(browser):
    AuditRecord.objects.update(at=datetime(2020, 7, 1, 12, tzinfo=UTC))
    browser.cookies["hermesbridge_zone"] = "Asia/Kolkata"
    assert "2020-07-01 17:30:00" in browser.get("/admin/hermesbridge/auditrecord/").text
    assert "Jul 1, 17:30" in browser.get("/admin/panels/").text
    for nonsense in ("", "../../etc/passwd", "Asia", "No/Where", "x" * 5000):
        browser.cookies["hermesbridge_zone"] = nonsense
        assert browser.get("/admin/hermesbridge/auditrecord/").status_code == 200


def test_older_and_newer_lead_through_every_record(browser):
    grow(AuditRecord, 250)
    seen, query = [], "?client=filled"
    while query:
        listed = browser.get(f"/admin/hermesbridge/auditrecord/{query}").context["cl"]
        seen += [record.pk for record in listed.result_list]
        query = listed.older_page
    assert seen == list(AuditRecord.objects.values_list("pk", flat=True))
    assert listed.newer_page == "?client=filled&p=2"
    for page in ("0", "-1", "9" * 30):
        assert browser.get(f"/admin/hermesbridge/auditrecord/?p={page}").status_code == 302


def grow(model, count, **values):
    """Copy the oldest row, with these columns set to SQL expressions, in which `n` is a new number each time."""
    table, columns = model._meta.db_table, [f.column for f in model._meta.fields if not f.primary_key]
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE last(id) AS (SELECT max(id) FROM {table}), numbers(n) AS "
            f"(SELECT id + 1 FROM last UNION ALL SELECT n + 1 FROM numbers LIMIT {count}) "
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values.get(c, c) for c in columns)} "
            f"FROM numbers, (SELECT * FROM {table} ORDER BY id LIMIT 1)"
        )


def grow_all(count):
    """Within the chart's day, and with nothing rare among them: a filter for something rare must not read them."""
    earlier, key = "datetime('now', '-2 hours')", "'k' || n"
    grow(AuditRecord, count, at=earlier, tool="'read'")
    grow(Conversation, count, key=key, context_id=key, session_id=key, profile="'default'")
    another = f"{Conversation.objects.first().pk}"
    tasks = {"public_id": key, "idempotency_key": "''", "conversation_id": another, "updated_at": earlier}
    grow(Task, count, **tasks, kind="'chat'", state="'completed'")
    grow(Change, count, token=key)
    grow(Process, count, ended_at=earlier)


def steps_of_sqlite(browser, page):
    def load():
        assert browser.get(page).status_code == 200

    return steps_of(load, unit=20)


def lists_and_their_filters(browser):
    for model in (AuditRecord, Conversation, Task, Change, Process):
        listing = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        listed = browser.get(listing).context["cl"]
        assert isinstance(listed, RecordList)
        yield from (listing, f"{listing}?p=2", f"{listing}?o=4")
        yield from (listing + c["query_string"] for spec in listed.filter_specs for c in list(spec.choices(listed))[1:])


@pytest.mark.slow
def test_ten_times_the_records_cost_no_more(browser, monkeypatch):
    monkeypatch.setattr(RecordAdmin, "list_per_page", 5)  # Drawing rows is what would make this test slow.
    Client.objects.create(name="idle", token_hash="idle")
    grow_all(500)
    watched = ["/admin/", "/admin/a2a/worker/", *lists_and_their_filters(browser)]
    browser.get("/admin/")
    before = {page: steps_of_sqlite(browser, page) for page in watched}
    grow_all(4500)
    after = {page: steps_of_sqlite(browser, page) for page in watched}
    assert {page: (before[page], after[page]) for page in watched if after[page] > 1.5 * before[page] + 5} == {}


def test_a_broken_panel_leaves_the_others(browser, monkeypatch):
    monkeypatch.setattr(events, "progress_of", None)
    Task.objects.update(state="working")
    page = browser.get("/admin/").text
    assert "The panel “tasks” failed" in page
    assert "Turn the kill switch off" in page
