import pytest

from hermesbridge import config, importer
from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder
from molecule.models import MoleculeSettings

pytestmark = pytest.mark.django_db(transaction=True)

CONFIG = """\
model: {provider: custom, default: scripted}
agent: {max_turns: 90}
platforms:
  api_server: {extra: {port: 8642}}
  molecule-a2a:  # peers
    enabled: yes
    extra:
      host: 0.0.0.0
      port: 8700
      callback_url: "http://127.0.0.1:8701/a2a/reply"
      shared_secret: 007-secret
"""


@pytest.fixture
def run(tmp_path):
    def run(text, encoding="utf-8", dry_run=False):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        job = importer.run(tmp_path / "config.yaml", dry_run=dry_run)[1]
        return "\n".join(job.lines + job.warnings)

    yield run
    (data_folder.path() / "imported.json").unlink(missing_ok=True)


def imported():
    row = MoleculeSettings.load()
    return row.molecule_enabled, row.molecule_host, row.molecule_port, row.molecule_callback_url, row.molecule_secret


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(CONFIG, "utf-8"), (CONFIG.replace("\n", "\r\n"), "utf-8-sig"), (CONFIG.replace("extra", "Extra"), "utf-16")],
    ids=["plain", "windows", "utf-16"],
)
def test_the_block_is_imported_but_molecule_waits_for_a_profile(run, text, encoding):
    said = run(text, encoding)
    assert imported() == (False, "0.0.0.0", 8700, "http://127.0.0.1:8701/a2a/reply", "007-secret")
    assert "molecule_profile" in said
    assert "007-secret" not in said


def test_with_a_profile_it_is_switched_on_and_an_unknown_key_is_named(run):
    config.change({"molecule_profile": "peers"})
    run(CONFIG, dry_run=True)
    assert imported() == (False, "127.0.0.1", 8645, "", "")
    assert "line 12: unknown key 'colour'" in run(CONFIG + "      colour: red\n")
    assert imported()[0] is True
    run(CONFIG.replace("enabled: yes", "enabled: no"))
    assert imported()[0] is True


def test_of_two_blocks_of_platforms_the_one_that_hermes_reads_is_imported(run):
    run("platforms: {discord: {enabled: true}}\n" + CONFIG)
    assert imported()[2] == 8700


def test_a_variable_is_filled_in_from_the_env_file_beside_it(run, tmp_path):
    (tmp_path / ".env").write_text("PEER_SECRET=from-env\n", encoding="utf-8")
    run(CONFIG.replace("007-secret", "${PEER_SECRET}"))
    assert imported()[-1] == "from-env"


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("8700", "many", 9), ("007-secret", '""', 8), ("007-secret", "${NOT_SET_ANYWHERE}", 11), ("yes", "maybe", 6)],
)
def test_a_bad_block_changes_nothing_and_names_its_line(run, old, new, line):
    with pytest.raises(BridgeError, match=f"line {line}"):
        run(CONFIG.replace(old, new))
    assert imported() == (False, "127.0.0.1", 8645, "", "")


def test_an_adapter_with_no_secret_gets_one(run):
    config.change({"molecule_profile": "peers"})
    said = run(CONFIG.replace("0.0.0.0", "127.0.0.1").replace("007-secret", '""'))
    assert "config reveal molecule_secret" in said
    assert config.reveal("molecule_secret") not in said
