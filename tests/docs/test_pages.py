"""The docs' code runs, their links lead somewhere, and their reference tables are complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from towline.cli.main import COMMANDS
from towline.testing.commands import isolated_env
from towline.workers.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_guides_project_passes_its_own_test_outside_the_checkout(lab, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/from-kopf.md").read_text(), re.DOTALL)
    assert sum(len(block.splitlines()) for block in blocks) <= 30
    for name, block in zip(("greeter.py", "test_greeter.py"), blocks, strict=True):
        (tmp_path / name).write_text(block)
    env = isolated_env({"TOWLINE_LAB_DIR": str(lab.directory)})
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_setting_and_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in Settings.model_fields if f"`TOWLINE_{name.upper()}" not in text] == []
    assert [name for name in COMMANDS if f"`towline {name}" not in (ROOT / "docs/settings.md").read_text()] == []
