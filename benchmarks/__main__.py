"""Run the studies, and write their tables and plots into the docs."""

import argparse
import os
import re
import time
import warnings
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.shared import DOCS, Setup

STUDIES = (
    "drift",
    "side_by_side",
    "planted",
    "calibration",
    "synonyms",
    "colours",
    "tags",
    "theory",
    "coco_tables",
    "timing",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--encoder", help="such as clip-vit-b-32; by default each study trains a stand-in")
    parser.add_argument("--data", type=Path, default=os.environ.get("SHARED_DATA", DOCS.parents[1] / "shared/data"))
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"unknown study: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", module="sklearn")

    for name in arguments.studies or STUDIES:
        started = time.monotonic()
        text = resolve_name(f"benchmarks.{name}:run")(Setup(arguments.data, arguments.encoder))
        print(f"\n{name} ({time.monotonic() - started:.0f} s)\n\n{text}", flush=True)
        page = DOCS / "evidence.md"
        before, _, after = re.split(
            rf"(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)", page.read_text(), maxsplit=1, flags=re.DOTALL
        )
        page.write_text(f"{before}{text}\n{after}")


if __name__ == "__main__":
    main()
