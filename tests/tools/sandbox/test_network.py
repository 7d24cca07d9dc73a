"""A client's commands share a loopback. They reach the listed hosts, and whatever else the owner says yes to."""

import re
import socket

import pytest

from tests.support.approvals import waiting as waiting_requests
from tests.support.files import put
from tests.support.processes import eventually
from tests.support.registries import stand_in
from tools.sandbox import launcher

pytestmark = pytest.mark.needs("landlock", "bwrap", "curl")

WAYS = ["curl -fsS", "curl -fsS --noproxy ''", "curl -fsS --noproxy '' --proxytunnel"]


@pytest.fixture
def service():
    """The address of a service on the owner's machine."""
    with stand_in("127.0.0.1") as address:
        yield address


@pytest.fixture
def host():
    """The address of a host that is reached only through the proxy."""
    with stand_in("127.0.0.2") as address:
        yield address


def serving(sh, port, **more):
    reply = sh(f"python3 -m http.server {port}", timeout=600, yield_time_ms=0, **more)
    client = more.get("client", sh.client)
    poll = {"session_id": reply["session_id"], "yield_time_ms": 50}
    return reply | {"urls": eventually(lambda: client.call("write_stdin", **poll).json.get("urls"), "the server")}


def browse(sh, url, **headers):
    """As a browser does, which takes any name under .localhost for this machine."""
    site, port = re.match(r"http://([^/]+:(\d+))/", url).groups()
    return sh.server.http.get(f"http://127.0.0.1:{port}/page", headers={"Host": site} | headers)


@pytest.mark.parametrize("is_witnessed", [True, False])
def test_with_unlisted_hosts_refused_only_listed_ones_are_reached(sh, service, is_witnessed, request):
    sh.server.configure(witness_commands=is_witnessed)
    request.addfinalizer(lambda: sh.server.configure(witness_commands=True))
    bridge = sh.server.url.removeprefix("http://")
    to_service, to_bridge = ([f"{way} http://{at}/health" for way in WAYS] for at in (service, bridge))
    sh.server.configure(unlisted_hosts="refuse")
    assert sh.can(*to_service, *to_bridge) == []
    assert "has not listed in sandbox_hosts" in sh(f"{to_service[2]} | cat")["note"]
    sh.server.configure(sandbox_hosts=service)
    assert sh.can(*to_service, *to_bridge) == to_service
    assert sh.out(f"{to_service[1]} -H 'Host: other'") == service
    sh.server.configure(sandbox_hosts=f"{bridge}\n127.0.0.1")
    assert sh.can(*to_service, *to_bridge) == []


def test_a_new_host_is_one_question_and_the_command_goes_on(sh, host):
    bystander = sh("cat", yield_time_ms=0)
    line = f"curl -fsS http://{host}/ & curl -fsS -p http://{host}/; wait; curl -fsS http://{host}/"
    first = sh(line)
    assert (sh.asked(first)["command"], "write_stdin" in first["note"]) == (host, True)
    assert len(waiting_requests(sh.server)) == 1
    assert sh.go_on(bystander, kill=True).keys().isdisjoint({"approval"})
    assert sh.answer(first)["output"] == host * 3

    assert sh.answer(sh(line), "approve", "--always")["output"] == host * 3
    assert host in sh.server.run("config", "show").stdout
    assert sh(line, client=sh.server.client())["output"] == host * 3


def test_a_no_is_remembered_and_no_command_floods_the_owner(sh, host):
    denied = sh.answer(sh(f"for n in 1 2 3; do curl -fsS http://{host}/; done"), "deny")
    assert (denied["output"].count("403"), "said no" in denied["note"]) == (3, True)
    again = sh(f"curl -fsS http://{host}/")
    assert ("approval" in again, "said no" in again["note"]) == (False, True)

    port = int(host.partition(":")[2])
    # Each writes to a file of its own, since curl's messages mingle letter by letter.
    fetch = f"curl -s -o /dev/null -w '%{{http_code}}' http://127.0.0.$n:{port}/ > status$n"
    chatty = sh(f"for n in $(seq 3 22); do {fetch} & done; wait", yield_time_ms=0)
    eventually(lambda: [each.read_text() for each in sh.folder.glob("status*")].count("403") == 12, "12 refusals")
    eventually(lambda: len(waiting_requests(sh.server)) == 8)
    sh.go_on(chatty, kill=True)
    eventually(lambda: not waiting_requests(sh.server), "its questions to be withdrawn")


def test_a_yes_that_comes_after_its_command_gave_up_holds_for_the_next(sh, host):
    started = sh(f"curl -fsS http://{host}/ & read; kill $!")
    ended = sh.go_on(started, chars="\n")
    assert (ended["approval"], "run it again" in ended["note"]) == (started["approval"], True)
    sh.answer(ended, "approve")
    assert sh.out(f"curl -fsS http://{host}/") == host
    later = sh(f"curl -fsS http://{host}/")
    assert sh.answer(later, "approve", "--for", 5)["output"] == sh.out(f"curl -fsS http://{host}/") == host


def test_a_port_of_this_machine_is_one_question_but_never_the_bridges_or_hermess(sh, service):
    port = service.partition(":")[2]
    reply = sh(f"curl -fsS http://localhost:{port}/ && curl -fsS http://{service}/")
    asked = sh.asked(reply)
    assert (asked["command"], "port of this machine, where" in asked["reason"]) == (f"localhost:{port}", True)
    assert sh.answer(reply)["output"] == f"localhost:{port}{service}"

    settings = put(sh.server.hermes_home / ".env", f"API_SERVER_PORT={port}\n")
    with stand_in("127.0.0.1") as other:
        sh.server.configure(hermes_api_url=f"http://{other}")
        for way, url in [(WAYS[0], sh.server.url), (WAYS[1], sh.server.url), (WAYS[2], f"http://{service}")]:
            assert "never connects" in sh(f"{way} {url}/health")["note"]
        assert "never connects" in sh(f"curl -fsS http://{other}/")["note"]
    sh.server.configure(hermes_api_url="")
    settings.unlink()


def test_a_server_has_the_owners_port_to_itself_and_a_link_that_ends_with_it(sh, service):
    port = service.partition(":")[2]
    put(sh.folder / "page", "from the sandbox")
    sh.server.configure(sandbox_hosts=f"localhost:{port}")
    server = serving(sh, port)
    [url] = server["urls"]
    assert sh.out(f"curl -fsS http://localhost:{port}/page") == browse(sh, url).text == "from the sandbox"
    assert browse(sh, url, Host=sh.server.url.removeprefix("http://")).status_code == 421
    eventually(lambda: url in sh.server.run("processes").stdout)
    assert f"session {server['session_id']} (python3" in sh(f"python3 -m http.server {port}")["note"]
    outer_port = int(url.rpartition(":")[2].strip("/"))
    assert "never connects" in sh(f"curl -fsS http://localhost:{outer_port}/", client=sh.server.client())["note"]
    sh.go_on(server, kill=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", outer_port))


def test_the_whole_network_needs_a_rule_or_the_owners_yes(either, service):
    fetch = f"curl -fsS http://{service}/health"
    either.server.configure(unlisted_hosts="refuse")
    assert either(fetch)["exit_code"] == 7
    waiting = either.call(f"{fetch} | cat", network=True, yield_time_ms=0)
    either.server.run("approve", waiting["approval"]["approval_id"], "--always")
    assert either.go_on(waiting)["output"] == either.call(f"{fetch} | cat", network=True)["output"] == service
    either.server.add_rule("curl", network=True)
    for line in (fetch, f"{fetch} 2>&1", f"{fetch} 2>/dev/null | grep -E '^127' | head -n 1"):
        assert either.call(line)["output"].strip() == service
    if either.is_full:
        for line in (f"{fetch} && true", f"A=1 {fetch}", f'{fetch}"$(true)"', f"{fetch}?"):
            assert either(line)["exit_code"] == 7


def test_no_datagram_and_no_socket_file_leads_out(either, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "socket")
    with socket.create_server(path, family=socket.AF_UNIX), socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        send = f"bash -c 'echo {{}} > /dev/udp/127.0.0.1/{udp.getsockname()[1]}'"
        connect = f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'"
        is_open = not either.is_full and launcher.landlock_version() < 9
        assert (connect in either.can(send.format("confined"), connect)) == is_open
        either.server.sql("DELETE FROM tools_rule")
        either.server.add_rule("bash -c", network=True)
        either.call(send.format("allowed"))
        assert udp.recv(100) == b"allowed\n"
