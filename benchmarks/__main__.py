"""Run the studies, and write their tables and plots into docs/evidence.md."""

import argparse
import os
import re
import time
import warnings
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.data.plantings import DATASETS
from benchmarks.shared import DOCS, Setup
from uace.contract.built_in_encoders import SIGLIP

EVIDENCE = DOCS / "evidence.md"
# Each subject is a package, and each of its studies a module with `run(setup)`, which returns Markdown.
SUBJECTS = {
    "audits": ["swaps", "findings"],
    "reliance": ["shortcuts", "watermarks", "coverage"],
    "gates": ["decisions", "sequential"],
    "clusters": ["cluster_coverage", "copies"],
    "repair": ["swap_repairs", "repairs"],
    "concepts": ["photographs", "drift", "drivers", "planted", "calibration"],
    "paper": ["colours", "tags", "coco_tables", "birds"],
    "attributions": ["heat_maps", "shapley", "surrogates", "betting"],
    "speed": [
        "audit_cost",
        "nightly",
        "precision",
        "estimator",
        "scale",
        "polling",
        "crowding",
        "workers",
        "many_workers",
        "gpu",
    ],
}
STUDIES = {study: f"benchmarks.{subject}.{study}:run" for subject, studies in SUBJECTS.items() for study in studies}


def with_table(page: str, study: str, table: str) -> str:
    """Replace what stands between the study's marker and the next `<!-- end -->`."""
    before, after = re.split(rf"(?<=<!-- {study} -->\n).*?(?=<!-- end -->)", page, maxsplit=1, flags=re.DOTALL)
    return f"{before}{table}\n{after}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(SUBJECTS | STUDIES)}; by default all")
    parser.add_argument("--encoder", default=SIGLIP, help="for the studies that embed images; by default %(default)s")
    parser.add_argument("--data", type=Path, default=os.environ.get("SHARED_DATA", DOCS.parents[1] / "shared/data"))
    parser.add_argument("--runs", type=int, default=3, help="how many timings a median is taken of")
    parser.add_argument("--photographs", nargs="+", choices=DATASETS, default=["pets"], help="to plant shortcuts in")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(SUBJECTS | STUDIES):
        parser.error(f"unknown study: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", module="sklearn")

    setup = Setup(arguments.data, arguments.encoder, arguments.runs, tuple(arguments.photographs))
    for name in [study for entry in arguments.studies or SUBJECTS for study in SUBJECTS.get(entry, [entry])]:
        started = time.monotonic()
        text = resolve_name(STUDIES[name])(setup)
        if not text:
            print(f"\n{name} cannot run on this machine, and its table is left as it is.")
            continue
        print(f"\n{name} ({time.monotonic() - started:.0f} s)\n\n{text}", flush=True)
        EVIDENCE.write_text(with_table(EVIDENCE.read_text(), name, text))


if __name__ == "__main__":
    main()
