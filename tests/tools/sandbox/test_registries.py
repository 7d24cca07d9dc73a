from tests.support.files import put
from tools.sandbox import home, registries

SETTINGS = """\ufeff<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
  <!-- dummy-secret -->
  <servers><server><id>work</id><password>
    dummy-secret
  </password></server></servers>
  <mirrors><mirror><id>work</id><mirrorOf>*</mirrorOf>
    <url>https://me:dummy-secret@127.0.0.2:8443/all</url></mirror></mirrors>
  <profiles><profile><id>more</id><properties><url>dummy-secret</url></properties>
    <repositories><repository><url>http://127.0.0.3:8081/own?key=dummy-secret</url></repository></repositories>
  </profile></profiles>
</settings>"""


def test_mavens_own_registries_are_listed_and_its_passwords_stay_behind(db, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(registries, "_private_addresses_of", lambda _host: [])  # This machine may name others.
    put(tmp_path / ".m2/settings.xml", SETTINGS)
    copy = home.package_files([])[".m2/settings.xml"]
    assert ("dummy-secret" in copy, "<url>https://127.0.0.2:8443/all</url>" in copy) == (False, True)
    entries = registries.entries()
    assert ({"127.0.0.2:8443", "127.0.0.3:8081"} <= set(entries), "maven.apache.org" in entries) == (True, False)
    put(tmp_path / ".m2/settings.xml", "<settings><password>dummy-secret")
    assert home.package_files([])[".m2/settings.xml"] == "<settings />"
