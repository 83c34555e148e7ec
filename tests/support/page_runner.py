"""Run every code block of a page of the manual, in order, as a reader would."""

import json
import os
import re
import sys
from contextlib import chdir
from pathlib import Path

import yaml

from tests.support.samples import ROOT
from tests.support.servers import call
from uace import Options

# These lines install the project or run the tests, so a test cannot run them. `.ci/run` does: see test_docs.py.
MAKE_LINES = ("make install && source .venv/bin/activate", "make demo", "make test")


def blocks(page):
    """List each block's language and text. `page` is a path from the repository's root."""
    text = (ROOT / page).read_text()
    found = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    assert len(re.findall("```|~~~", text)) == 2 * len(found), f"{page} has a code block that no test can see"
    return found


def check_json(text):
    """A JSON example holds a job's options or a gate's rules."""
    given = json.loads(text)
    Options.parse({"gates": given} if "rules" in given else given)


def run_page(page, folder, *, url=None, scope=None, **environment):
    """Run the page in `folder`, and return the finished process of each shell block.

    A block in a language that this cannot run fails the test. A `text` block is the output of the block above it.
    `url` replaces the address of the reader's service, and `scope` holds the Python variables.
    """
    scope = {} if scope is None else scope
    environment.setdefault("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    finished = []
    previous = None
    for language, text in blocks(page):
        code = text.replace("http://127.0.0.1:8000", url) if url else text
        match language:
            case "sh":
                lines = [line for line in code.splitlines() if line.partition("#")[0].strip() not in MAKE_LINES]
                if lines:
                    done = call(["bash", "-e", "-o", "pipefail", "-c", "\n".join(lines)], folder, **environment)
                    print(f"$ {code}{done.stderr}{done.stdout}")
                    finished.append(done)
            case "python":
                with chdir(folder):
                    exec(code, scope)
            case "json":
                check_json(code)
            case "yaml":
                yaml.safe_load(code)
            case _:
                assert (language, previous) in (("text", "sh"), ("text", "python")), f"Nothing runs this:\n{text}"
        previous = language
    return finished


def exit_codes(finished):
    return [done.returncode for done in finished]
