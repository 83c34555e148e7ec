"""The pages of the manual, and the examples in them."""

import re

from tests.support.samples import ROOT

DOCS = {path.name: path.read_text() for path in (ROOT / "docs").glob("*.md")}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS[page], re.DOTALL)
