"""MkDocs hooks for what the manual links to outside `docs/`.

The changelog becomes a page of the site. The site has no copy of the repository's other files, so links to those
become plain text.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_RELATIVE_LINK = re.compile(r"\[([^\]]*)\]\((?!\w+:)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    changelog = Path(config.docs_dir).with_name("CHANGELOG.md")
    files.append(File.generated(config, changelog.name, abs_src_path=str(changelog)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    folder = posixpath.dirname(page.file.src_uri)
    folder_in_repository = "" if page.file.src_uri == "CHANGELOG.md" else f"docs/{folder}"

    def within_the_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(folder_in_repository, link[2]))
        if target != "CHANGELOG.md" and not target.startswith("docs/"):
            return link[1]
        return f"[{link[1]}]({posixpath.relpath(target.removeprefix('docs/'), folder or '.')}{link[3] or ''})"

    return _RELATIVE_LINK.sub(within_the_site, markdown)
