"""The manual names everything that is public, and its examples run."""

import re

import sqlalchemy as sa

from service.settings import Settings
from tests.samples import ROOT, parts

DOCS = {path.name: path.read_text() for path in (ROOT / "docs").glob("*.md")}


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", DOCS[page], re.DOTALL)[1]


def test_every_code_and_setting_is_documented():
    source = "".join(path.read_text() for top in ("uace", "service", "workers") for path in (ROOT / top).rglob("*.py"))
    codes = set(re.findall(r'(?:UaceError\(|Notice\(\s*code=|_about\(|_over\()\s*"(\w+)"', source))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in DOCS["api.md"]} == set()
    assert {name for name in Settings.model_fields if f"`UACE_{name.upper()}`" not in DOCS["operations.md"]} == set()


def test_the_python_and_sql_examples_run(production, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in zip(("activations.npz", "concepts.txt"), parts().values(), strict=True):
        (tmp_path / name).write_bytes(content)
    scope = {}
    exec(example("api.md", "python").replace("http://127.0.0.1:8000", production.url), scope)
    with production.backend.db.connect() as connection:
        rows = connection.execute(sa.text(example("operations.md", "sql")), {"id": scope["job"].id}).all()
    assert {row[:2] for row in rows[:3]} == {("plane", "wing"), ("car", "wheel"), ("cat", "fur")}
