"""What a rule lets a command write outside the roots."""

from tests.support.files import put


def test_the_reply_and_the_undo_name_a_folder_that_is_not_covered_until_it_is_a_root(sh, tmp_path_factory):
    further = tmp_path_factory.mktemp("further")
    files = [put(further / "a"), put(further / "b"), put(sh.folder / "c")]
    sh.server.add_rule("rm --verbose", write_folders=str(further))
    reply = sh(f"rm --verbose {files[0]} c")
    note = f"Undo does not cover what it changes in {further}."
    assert note in reply["note"]
    assert note in sh.undo(reply)["note"]
    sh.server.add_root(further)
    reply = sh(f"rm --verbose {files[1]}")
    assert "note" not in sh.undo(reply)
    assert [file.exists() for file in files] == [False, True, True]
