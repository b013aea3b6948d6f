"""The manual's snippets run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS = {
    "README.md": ["av", "gymnasium", "h5py", "PIL", "pyarrow"],
    "frameworks.md": ["jax", "stable_baselines3", "torch"],
    "migration-buffers.md": ["stable_baselines3"],
    "offline.md": ["lz4"],
    "tutorial.md": ["gymnasium", "torch"],
}


def snippets(page):
    """Blocks marked `python` are programs. Those marked `py` are fragments."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def output_of(page, folder):
    for package in NEEDS.get(name_of(page), ()):
        pytest.importorskip(package)
    if page == README:
        from offline import robots

        robots.save_lerobot(folder / "data/pusht", "v3.0")
    script = folder / "page.py"
    script.write_text("\n".join(snippets(page)))
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page) and page != TUTORIAL], ids=name_of)
def test_a_pages_snippets_run_in_order(page, tmp_path):
    output_of(page, tmp_path)


def test_the_tutorials_agent_learns(tmp_path):
    before, after = map(int, re.findall(r"(?:training|steps): (\d+)", output_of(TUTORIAL, tmp_path)))
    assert before < 50
    assert after > 300


def test_no_install_command_asks_an_index_for_the_package():
    files = [*PAGES, *(ROOT / "examples").rglob("*.py"), *(ROOT / "python").rglob("*.py")]
    by_name = re.compile(r"pip install ['\"]?replaycore(?!\S* @ )")
    assert [file for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_name_files_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
