"""The owner's ways of adding and removing rules."""


def test_rules_are_managed_from_the_command_line(server, allow):
    assert "amounts to a shell" in server.run("rule", "add", "python", "--network").stdout
    assert "not one plain command" in server.run("rule", "add", "make; ls", check=False).stderr
    server.run("rule", "add", "'python'", "--exact", "--no-sandbox")
    assert server.run("rule", "list").stdout == "python  exact, no sandbox\n"
    server.run("rule", "remove", "python")
    assert server.sql("SELECT * FROM tools_rule") == []


def test_a_shell_with_no_sandbox_is_not_said_to_be_bounded(owner):
    said = owner.run("rule", "add", "python", "--no-sandbox")
    assert "amounts to a shell" in said and "There is no sandbox for it" in said
    assert "the sandbox bounds" not in said and said.count("to narrow it") == 1


def test_doctor_warns_of_a_rule_only_while_commands_are_on(owner):
    owner.run("rule", "add", "python", "--no-sandbox")
    owner.run("config", "set", "allow_exec", "false")
    assert owner.doctor("rules")["rules:python"].status == "ok"
    owner.run("config", "set", "allow_exec", "true")
    assert owner.doctor("rules")["rules:python"].status == "warn"


def test_a_clients_folders_are_listed_before_its_commands(owner, tmp_path):
    (project := tmp_path / "listed").mkdir()
    owner.run("root", "add", project)
    owner.run("rule", "add", "pytest")
    said = owner.run("client", "add", "new", "--allow", "workbench")
    assert said.index("It can read") < said.index("It can run")


def test_a_rule_is_offered_warned_about_and_goes_with_its_root(server, allow, add_root, folder):
    root, page = add_root(folder), "tools/rule/add/?command=bash&sandbox=&network=1"
    form = server.admin.form(page)
    assert (form["command"], form["sandbox"], "network" in form) == ("bash", "on", False)
    assert "not one plain command" in server.admin.post(page, form | {"command": "ls | wc"}).text
    assert "amounts to a shell" in server.admin.submit(page, root=root, sandbox=False)
    [(rule,)] = server.sql("SELECT id FROM tools_rule")
    assert "There is no sandbox for it" in server.admin.get(f"tools/rule/{rule}/change/")
    server.admin.submit(f"tools/root/{root}/delete/")
    assert server.sql("SELECT * FROM tools_rule") == []
