"""MkDocs hooks, which make a site of pages written for GitHub and check that its reference is whole."""

import logging
import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent
log = logging.getLogger("mkdocs.hooks")

_CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?!\w+:)(?P<target>[^)#]+)", re.DOTALL)
_TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)


def on_files(files, config):
    """Adds the README, and whatever else a page links to outside docs/."""
    waiting = ["README.md", *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    for path in waiting:
        text = (ROOT / path).read_text(encoding="utf-8")
        if not path.endswith(".md"):
            text = f"# {path}\n\n````{Path(path).suffix[1:]}\n{text}````\n"
        if not path.startswith("docs/"):
            listed = InclusionLevel.INCLUDED if path == "README.md" else InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, _in_site(path), content=text, inclusion=listed))
        for link in _CODE_OR_LINK.finditer(text):
            target = link["target"] and _in_repository(link["target"], path)
            is_outside = target and not target.startswith("docs/") and (ROOT / target).is_file()
            if is_outside and target not in waiting:
                waiting.append(target)
        files.get_file_from_path(_in_site(path)).repository_path = path
    return files


def on_page_markdown(markdown, page, **_):
    def moved(link):
        if not link["target"]:
            return link[0]
        target = _in_site(_in_repository(link["target"], page.file.repository_path))
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    # GitHub needs a bar escaped in a table's code too, where Python-Markdown would show the backslash.
    markdown = _TABLE_ROW.sub(
        lambda row: re.sub("`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0]), markdown
    )
    return _CODE_OR_LINK.sub(moved, markdown)


def on_post_build(config):
    shown = config.plugins["mkdocstrings"].handlers.inventory
    package = griffe.load("replaycore", search_paths=[ROOT / "python"], allow_inspection=False)
    for name, found in _public_names(package):
        if name not in shown and found.canonical_path not in shown:
            log.warning(f"{name} is missing from the reference; add `::: {name}` to a page in docs/api")
        elif not found.docstring and (not found.is_attribute or "property" in found.labels):
            log.warning(f"{name} has no docstring")


def _in_repository(link, page):
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def _in_site(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"repository/{path.removesuffix('.md')}.md"


def _public_names(module):
    """What each module with no underscore in its path exports, and the members of those that are classes."""
    for name in map(str, module.exports or ()):
        found = module[name]
        if not found.is_module:
            yield found.path, found
        if found.is_class:
            members = found.all_members.items()
            yield from ((f"{found.path}.{key}", member) for key, member in members if key[0] != "_")
    for name, inner in module.members.items():
        if name[0] != "_" and not inner.is_alias and inner.is_module:
            yield from _public_names(inner)
