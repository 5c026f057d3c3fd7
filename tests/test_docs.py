"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from gridsentry.cases import load_scenario
from gridsentry.cases.launcher import main

pytestmark = pytest.mark.usefixtures("without_pictures")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def gridsentry_commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gridsentry ")]


@each_page
def test_examples_run(page, command):
    """A titled block is a file. `sh` commands run; `text` commands, too slow or on a user's files, are parsed."""
    namespace = {"__name__": "__main__"}
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        if language == "python":
            exec(compile(text, str(page), "exec"), namespace)
        elif language == "toml":
            assert title, "a scenario example needs a file name"
            load_scenario(title)
        for arguments in gridsentry_commands(text):
            if language == "sh":
                done = command(*arguments)
                assert done.exit_code == 0, done.stderr
            else:
                main.commands[arguments[0]].make_context(arguments[0], arguments[1:])


@each_page
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]
