"""The manual says what the code does."""

import ast
import re

import pytest

from hermesbridge import config, hooks
from tests.docs import reference
from tests.support.processes import CHECKOUT

PAGES = {page: page.read_text(encoding="utf-8") for page in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"))}
APPS = ("hermesbridge", "tools", "identity", "a2a", "molecule")
CODE = re.compile(r"[a-z][a-z0-9_]+")
PUT_TOGETHER = {"peer_not_found", "account_not_found"}
"""Codes that the source does not spell out."""


def test_the_reference_is_up_to_date():
    assert PAGES[reference.PAGE] == reference.text(), "Run `make reference`."


def test_the_reference_has_every_path_that_the_guard_serves():
    rows = PAGES[reference.PAGE].partition("\n## HTTP\n")[2].partition("\n### ")[0].splitlines()
    for policy in filter(lambda policy: policy.path, hooks.routes):
        [row] = [row for row in rows if row.startswith("|") and f"`{policy.path}`" in row.split("|")[1]]
        assert row.endswith("| Yes |" if policy.through_tunnel else "| No |")


def literals(node):
    if isinstance(node, ast.IfExp):
        return literals(node.body) | literals(node.orelse)
    if isinstance(node, ast.Dict):
        return set().union(*map(literals, node.values))
    return {node.value} if isinstance(node, ast.Constant) and CODE.fullmatch(str(node.value)) else set()


def places_of_codes(node, errors):
    if isinstance(node, ast.Call):
        called = ast.unparse(node.func)
        yield from node.args[:1] if called.rpartition(".")[2] in errors else ()
        yield from node.args if called.startswith("Outcome") else ()
        yield from (keyword.value for keyword in node.keywords if keyword.arg in ("code", "error_code"))
    elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in ("code", "error_codes"):
        yield node.value


@pytest.mark.heavy
def test_troubleshooting_has_every_error_code_and_no_other():
    files = (file for app in APPS for file in (CHECKOUT / app).rglob("*.py") if "migrations" not in file.parts)
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    errors = {"BridgeError"}
    errors |= {n.name for n in nodes if isinstance(n, ast.ClassDef) and errors & set(map(ast.unparse, n.bases))}
    raised = {code for node in nodes for place in places_of_codes(node, errors) for code in literals(place)}
    first_cells = re.findall(r"^\| ([^|]+)\|", PAGES[CHECKOUT / "docs" / "troubleshooting.md"], re.MULTILINE)
    listed = set(re.findall(rf"`({CODE.pattern})`", " ".join(first_cells)))
    assert len(raised) > 100
    assert (raised | PUT_TOGETHER) - listed == set(), "Add these to docs/troubleshooting.md."
    assert listed - PUT_TOGETHER - {n.value for n in nodes if isinstance(n, ast.Constant)} == set()


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", text)}


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(PAGES[target]), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[CHECKOUT / "README.md"]
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_setting_that_a_page_sets_exists():
    named = set(re.findall(r"(?:hermesbridge|manage\.py|(?<=`))\s?config set ([a-z_0-9]+) ", "".join(PAGES.values())))
    assert named
    assert named <= set(config.fields())


def test_each_tools_first_sentence_fits_in_what_hermes_shows_of_it():
    sentences = [re.split(r"(?<=\.) ", tool.description)[0] for tool in hooks.tools]
    assert len(sentences) > 20
    assert [sentence for sentence in sentences if len(sentence) > 60] == []


def test_every_file_and_folder_of_the_source_that_a_page_names_exists():
    named = set(re.findall(rf"`((?:{'|'.join(APPS)}|tests)/[\w/.-]*)`", "".join(PAGES.values())))
    examples = {"tools/mcp/sizes.py", "tests/tools/mcp/test_sizes.py"}
    not_source = {"tools/list", "tools/call", "hermesbridge/apps/", "hermesbridge/identity.json"}
    assert len(named) > 20
    assert {path for path in named if not (CHECKOUT / path).exists()} - examples - not_source == set()
