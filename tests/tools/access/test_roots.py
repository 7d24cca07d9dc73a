"""What `root add` and `doctor` say of roots and of searching them."""

import pytest


def test_a_root_that_stays_shut_says_so(owner):
    assert "shut to clients" in owner.run("root", "add", owner.home)
    assert "shut to" not in owner.run("root", "add", owner.user, "--yes")


def test_doctor_sees_a_root_that_is_gone_replaced_or_too_wide(owner):
    assert owner.status("roots") == "warn"
    (project := owner.folder / "project").mkdir()
    owner.run("root", "add", project)
    assert owner.status("roots") == "ok"
    project.rename(moved := owner.folder / "moved")
    assert owner.status("roots") == "fail"
    project.symlink_to(moved)
    assert "never approved" in owner.doctor("roots")["roots"].detail
    owner.run("root", "add", project)
    owner.run("root", "add", owner.user, "--yes")
    assert "whole home folder" in owner.doctor("roots")["roots"].detail


@pytest.mark.needs("rg")
def test_doctor_sees_an_rg_that_is_missing_or_broken(owner, monkeypatch):
    assert owner.status("rg") == "ok"
    monkeypatch.setenv("PATH", str(owner.user))
    assert owner.status("rg") == "warn"
    owner.write(owner.user / "rg", "#!/bin/sh\nexit 1\n").chmod(0o755)
    assert owner.status("rg") == "fail"
