"""The manual's examples print what it shows, its links resolve, and it covers every name and option."""

import re

import pytest
import typer
from support.manual_examples import ROOT, extract_examples, find_outdated_outputs, matches_output

import simkit as sk
from simkit.cli import _build_app
from simkit.study.glossary import GLOSSARY

README = ROOT / "README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *MANUAL_PAGES]


def read_page(path):
    return (ROOT / path).read_text(encoding="utf-8")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_page(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(read_page(page))], ids=lambda page: page.name
)
def test_examples_print_shown_output(page, tmp_path):
    outputs = find_outdated_outputs(read_page(page), tmp_path).values()
    refresh_command = f"python tests/support/manual_examples.py {page.relative_to(ROOT)}"
    assert not outputs, "\n".join([f"The output changed. Run: {refresh_command}", *outputs])


def test_find_outdated_outputs_returns_only_mismatches(tmp_path):
    text = (
        "```python\nx = 1\nprint(x)\n```\n\n```text\n2\n```\n```console\n$ echo a\na\n$ echo \\\n b\nc\n```"
    )
    outputs = find_outdated_outputs(text, tmp_path)
    assert {text[start:end]: output for (start, end), output in outputs.items()} == {
        "2\n": "1\n",
        "c\n": "b\n",
    }


@pytest.mark.parametrize(
    ("shown", "actual", "expected"),
    [
        ("bias  0.50\n────", "bias 0.51\n──", True),
        ("bias 0.50", "bias 0.52", False),
        ("bias 0.50", "bias -0.50", False),
        ("50 rows", "51 rows", False),
        ("first\n...\nlast 0.1", "first\nmiddle 0.9\nlast 0.1", True),
        ("first ...", "second", False),
        ("first", "first and more", False),
    ],
)
def test_matches_output_tolerates_only_elision_and_rounding(shown, actual, expected):
    assert matches_output(shown, actual) is expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append((path, anchor))
    assert broken_links == []


def test_api_index_lists_every_export():
    index = read_page("docs/api.md")
    assert [name for name in sk.__all__ if not re.search(rf"`(sk\.)?{name}\b", index)] == []


def test_cli_page_lists_exactly_the_existing_options():
    commands = typer.main.get_command(_build_app([])).commands.values()
    parameters = [parameter for command in commands for parameter in command.params]
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    expected = {flag for flag in flags if flag.startswith("--")} | {"--version"}
    assert set(re.findall(r"--[a-z][a-z-]*", read_page("docs/cli.md"))) == expected


def test_glossary_page_agrees_with_report_definitions():
    definitions = dict(
        re.findall(r"^\| \*\*(.+?)\*\* \| (.+) \|$", read_page("docs/glossary.md"), re.MULTILINE)
    )
    shared_terms = definitions.keys() & GLOSSARY.keys()
    assert "true risk" in shared_terms
    assert {term: definitions[term] for term in shared_terms} == {
        term: GLOSSARY[term] for term in shared_terms
    }


def test_readme_links_every_page():
    readme = read_page(README)
    assert [page.name for page in MANUAL_PAGES if f"(docs/{page.name})" not in readme] == []
