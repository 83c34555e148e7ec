"""Run the studies, and write their tables and plots into the docs."""

import argparse
import os
import re
import time
import warnings
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.plantings import DATASETS
from benchmarks.shared import DOCS, Setup
from uace.contract.built_in_encoders import SIGLIP

# By the page of the docs that they fill. A page's name stands for all of its studies.
PAGES = {
    "evidence": "photographs drift side_by_side planted drivers calibration colours tags theory coco_tables birds",
    "audits": "swaps findings",
    "app": "pages",
    "gates": "decisions sequential",
    "reliance": "shortcuts coverage",
    "probes": "copies cluster_coverage",
    "repair": "swap_repairs repairs",
    "edits": "watermarks",
    "attributions": "heat_maps shapley surrogates betting",
    "speed": "audit_cost nightly precision estimator scale polling crowding workers many_workers gpu",
}
STUDIES = {study: page for page, studies in PAGES.items() for study in studies.split()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(PAGES | STUDIES)}; by default all")
    parser.add_argument("--encoder", default=SIGLIP, help="for the studies that embed images; by default %(default)s")
    parser.add_argument("--data", type=Path, default=os.environ.get("SHARED_DATA", DOCS.parents[1] / "shared/data"))
    parser.add_argument("--runs", type=int, default=3, help="how many timings a median is taken of")
    parser.add_argument("--photographs", nargs="+", choices=DATASETS, default=["pets"], help="to plant shortcuts in")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(PAGES | STUDIES):
        parser.error(f"unknown study: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", module="sklearn")

    setup = Setup(arguments.data, arguments.encoder, arguments.runs, tuple(arguments.photographs))
    for name in [study for entry in arguments.studies or PAGES for study in PAGES.get(entry, entry).split()]:
        started = time.monotonic()
        text = resolve_name(f"benchmarks.{name}:run")(setup)
        if not text:
            print(f"\n{name} cannot run on this machine, and its table is left as it is.")
            continue
        print(f"\n{name} ({time.monotonic() - started:.0f} s)\n\n{text}", flush=True)
        page = DOCS / f"{STUDIES[name]}.md"
        before, _, after = re.split(
            rf"(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)", page.read_text(), maxsplit=1, flags=re.DOTALL
        )
        page.write_text(f"{before}{text}\n{after}")


if __name__ == "__main__":
    main()
