"""Load, kills, and a failing data folder. One module, so that they share one Hermes."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from tests.soak import disks
from tests.soak.actors import Lingerer, Patcher, Reader, Refused, Searcher
from tests.soak.askers import Asker
from tests.soak.crowd import Crowd
from tests.soak.household import WRITES, Household
from tests.soak.kills import Killer
from tests.soak.owner import Owner
from tests.soak.plan import CLIENTS, PLAN, SEED
from tests.soak.stage import Stage
from tests.support.processes import PATIENCE, eventually
from tests.support.relay import Relay


@pytest.fixture(scope="module")
def hermes(new_hermes):
    return new_hermes(approvals={"mode": "manual", "timeout": 600}).enable_api().enable_plugin().start()


@pytest.fixture(scope="module")
def stage(tmp_path_factory, template, hermes):
    stage = Stage(tmp_path_factory.mktemp("load"), template, hermes, CLIENTS, PLAN.builders + PLAN.delegators)
    hermes.model.improvise = stage.improvise
    yield stage
    stage.close()


@pytest.fixture(scope="module")
def crowd(stage):
    stage.start()
    stage.owner, crowd = Owner(stage), Crowd.gather(stage)
    yield crowd
    for child in crowd.children():
        with suppress(psutil.Error):
            child.kill()


def test_two_hundred_clients_at_once_meet_no_error_but_a_stated_limit(stage, crowd):
    started = time.monotonic()
    crowd.rush()
    crowd.check_at_end()
    stage.report(f"{CLIENTS} clients at once, seed {SEED}, {time.monotonic() - started:.0f} s")


def test_no_read_or_search_waits_for_slow_work(stage, crowd):
    """While another program holds the database, no patch, command or task can end. Reads must, all the same."""
    slow = [*crowd.of(Patcher), *crowd.of(Lingerer), crowd.of(Asker)[0]]
    with ThreadPoolExecutor(len(slow)) as pool:
        with closing(sqlite3.connect(stage.bridge.home / "db.sqlite3", timeout=PATIENCE)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            stuck = [pool.submit(actor.act) for actor in slow]
            eventually((stage.bridge.home / "undo" / "journal").exists, "a patch to begin")
            for actor in crowd.of(Reader)[:20] + crowd.of(Searcher)[:3]:
                actor.act()
            assert not any(work.done() for work in stuck), "A read was answered only once slow work had given up."
        for work in stuck:
            work.result()
    stage.report("Reads beside slow work")


def test_kills_lose_nothing_double_nothing_and_leave_nothing(stage, crowd):
    started, few = time.monotonic(), crowd.few()
    try:
        Killer(stage, few).run()
        few.check_at_end()
    finally:
        stage.report(f"{stage.kills} kills under load, seed {SEED}, {time.monotonic() - started:.0f} s")


@pytest.fixture(scope="module")
def small_stage(tmp_path_factory, template, hermes):
    stage = Stage(tmp_path_factory.mktemp("storage"), template, hermes, 6)
    stage.bridge.command = disks.without_privilege(stage.bridge.command)
    yield stage
    stage.close()


@pytest.fixture(scope="module")
def household(small_stage):
    return Household(small_stage)


def test_a_full_disk_is_named_and_loses_nothing(small_stage, household):
    stage, remedy = small_stage, "Free some disk space"
    kinds = [disks.SmallDisk] * disks.may_mount(stage.bridge.folder) + [disks.FileLimit]
    for kind in kinds[: PLAN.kinds_of_disk]:
        stage.stop()
        with kind(stage.bridge) as disk:
            try:
                stage.start()
                refused = set()
                # The bridge frees some room whenever it empties its write-ahead log, so a write may get through.
                for number, room in enumerate([*PLAN.rooms, 0, 0, 0, 0]):
                    if number >= len(PLAN.rooms) and refused == WRITES:
                        break
                    turn = household.begin_a_turn()
                    with disk.full(room):
                        stage.model.release(turn)
                        refused |= household.try_to_write(remedy)
                        household.check_reading()
                    household.check_all_is_well_again()
                assert refused == WRITES
            finally:
                stage.stop()
            for room in PLAN.rooms:
                with disk.full(room):
                    assert not household.try_to_start(remedy) or room >= disks.LEAST_TO_START
    household.check_nothing_is_lost()
    stage.report("A full disk")


def test_a_read_only_data_folder_is_named_and_loses_nothing(small_stage, household):
    """The server goes on writing through the files that it has open, so only some writes are refused."""
    stage, remedy = small_stage, "writable"
    stage.stop()
    with disks.read_only(stage.bridge.home):
        assert not household.try_to_start(remedy)
    stage.start()
    turn = household.begin_a_turn()
    with disks.read_only(stage.bridge.home):
        stage.model.release(turn)
        assert "patch" in household.try_to_write(remedy)
        household.check_reading()
    household.check_all_is_well_again()
    household.check_nothing_is_lost()
    stage.report("A read-only data folder")


def test_a_damaged_database_is_named_and_left_as_it_is(small_stage, household):
    stage, bridge, remedy = small_stage, small_stage.bridge, "backup"
    stage.start()
    admin = bridge.admin
    household.patcher.patch()
    with disks.damaged_table(bridge, "tools_change"):
        with pytest.raises(Refused, match=remedy):
            household.patcher.patch()
        page = admin.http.get(f"{bridge.url}/admin/tools/change/")
        assert page.status_code == 503
        household.check_message(page.text, remedy)
    turn = household.begin_a_turn()
    # Every request reads this table, before it is even let in.
    with disks.damaged_table(bridge, "live_revision"):
        stage.model.release(turn)
        assert household.try_to_write(remedy) == WRITES
        with Relay(bridge, household.reader.name) as relay:
            household.check_message(relay.ask("tools/list")["error"]["message"], remedy)
    household.check_all_is_well_again()
    stage.stop()

    with disks.damaged_table(bridge, "a2a_taskevent"):
        assert not household.try_to_start(remedy)
        checks = json.loads(bridge.run("doctor", "--json", check=False).stdout)["checks"]
        assert any(check["status"] == "fail" and remedy in check["fix"] for check in checks), checks
    database = bridge.home / "db.sqlite3"
    whole = database.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], b"\xff" * 100 + whole[100:]):
        database.write_bytes(damaged)
        assert not household.try_to_start(remedy)
        assert database.read_bytes() == damaged
    database.write_bytes(whole)
    household.check_nothing_is_lost()
    stage.report("A damaged database")
