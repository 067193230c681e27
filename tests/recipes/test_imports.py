import ast
import importlib.util
import re

from tests.examples import ROOT

DIRECTIVE = re.compile(r"^::: (\S+)(?:\n    options:\n      members: \[(.*)\])?", re.MULTILINE)


def documented():
    """The full name of each thing on the API's page."""
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = {name.rpartition(".")[0] for name in re.findall(r"`(kerashyper\.[\w.]+)`", page)}
    for name, members in DIRECTIVE.findall(page):
        parent, _, last = name.rpartition(".")
        names |= {name, parent}
        if last.islower() and importlib.util.find_spec(name):
            listed = members.split(", ") if members else importlib.import_module(name).__all__
            names |= {f"{name}.{member}" for member in listed}
    return names


def test_recipes_import_only_what_the_api_page_lists():
    imported = set()
    for path in (ROOT / "recipes").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kerashyper"):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert "kerashyper.HyperFQI" in imported
    assert imported - documented() == set()
