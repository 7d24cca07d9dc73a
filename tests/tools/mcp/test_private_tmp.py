"""The file tools see the /tmp that the client's own commands see."""

import os
import tempfile

import pytest

pytestmark = pytest.mark.needs("bwrap", "landlock")


def test_a_client_sees_its_own_tmp_and_no_other(server, client, other, run, allow, folder):
    allow("sh")
    name = f"/tmp/own-{os.urandom(4).hex()}"
    assert client.call("write_file", path=f"{name}/in.txt", content="given\n").json["files"][0]["action"] == "add"
    assert client.call("write_file", path=f"{name}/in.txt", content="x").code == "exists"
    (folder / "make.sh").write_text(
        f"cd {name} && cp in.txt out.txt && ln -s {server.folder} bridge && ln -s ../../home up && echo $TMPDIR\n"
        "printf 'GIF89a\\1\\0\\1\\0\\0\\0\\0,\\0\\0\\0\\0\\1\\0\\1\\0\\0\\2\\2D\\1\\0;' > dot.gif\n",
        encoding="utf-8",
    )
    temporary = run("sh make.sh")["output"].strip()
    for path in (f"{name}/out.txt", f"{temporary}/{name[5:]}/out.txt"):
        assert client.call("read", paths=path).text == "1\tgiven"
    assert client.call("find", path=name, text="given", pattern="out*").text == f"{name}/out.txt:1: given"
    assert "image/gif" in str(client.call("view_image", path=f"{name}/dot.gif"))
    assert client.call("edit", paths=f"{name}/out.txt", old="given", new="x").code == "read_only"

    assert not os.path.exists(name)
    assert other.call("read", paths=f"{name}/out.txt").code == "not_found"
    for path in (f"{name}/bridge/ca.pem", f"{name}/up"):
        assert client.call("read", paths=path).code == "outside_roots"
        assert client.call("write_file", path=path, content="x", overwrite=True).code == "outside_roots"
    with tempfile.NamedTemporaryFile(dir="/tmp") as hosts:
        assert client.call("read", paths=hosts.name).code == "not_found"
    assert client.call("read", paths=str(folder / "make.sh")).text.startswith("1\tcd ")
