"""`uace demo`: find a planted shortcut and repair it."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from uace.cli.display import messages, results, show_gate
from uace.cli.explain import run
from uace.cli.flags import read_edits
from uace.cli.report_tables import show_report
from uace.cli.requests import read_options
from uace.contract.options import Options
from uace.errors import require_full_package

commands = typer.Typer()
_FILES = {"model": "model.safetensors", "dataset": "probe.zip", "concepts": "concepts.txt", "annotations": "labels.csv"}


@commands.command()
def demo(
    folder: Annotated[Path, typer.Option(file_okay=False, help="Where to leave the files.")] = Path("uace-demo"),
    encoder: Annotated[
        str | None, typer.Option(help="An encoder to use instead of the demo's, such as siglip-b-16.")
    ] = None,
) -> None:
    """Train a classifier that cheats, then catch it and repair it. Without --encoder, nothing is downloaded."""
    require_full_package("The demo")
    messages.print("Training a shape classifier on scenes in which a watermark goes with squares, and an honest one.")
    from uace.running.process_tuning import tune_this_process

    tune_this_process()
    from uace.demo.files import write_inputs

    write_inputs(folder)
    if encoder:
        for path in (folder / "options.json", folder / "audit-options.json"):
            options = read_options(Options, f"@{path}", {}, encoder=encoder)
            path.write_text(options.model_dump_json(exclude_unset=True, indent=2), encoding="utf-8")
    _audit(folder)
    _gate_and_repair(folder)
    _gate_again(folder)

    results.print(f"\nOpen {folder / 'audit.html'} and {folder / 'report.html'} to see the evidence.", style="bold")
    parts = " ".join(f"-F {part}=@{name}" for part, name in (_FILES | {"options": "options.json"}).items())
    results.print(
        "\nTo ask for each class's concepts by hand, run `uace serve`, and in another terminal:\n\n"
        f"  cd {shlex.quote(str(folder.resolve()))}\n"
        "  API=http://127.0.0.1:8000\n"
        f"  ID=$(curl -sS $API/explanations {parts} | cut -d'\"' -f4)\n"
        '  while curl -sS $API/explanations/$ID | grep -Eq \'"status":"(queued|running)"\'; do sleep 1; done\n'
        '  curl -sS "$API/explanations/$ID/report?class=square&top=3"'
    )


def _step(heading: str) -> None:
    results.print(f"\n== {heading}", style="bold cyan")


def _with_the_edit(folder: Path, **more: object) -> Options:
    return read_options(
        Options, f"@{folder / 'options.json'}", {}, edits=read_edits(f"@{folder / 'edits.json'}"), **more
    )


def _audit(folder: Path) -> None:
    _step("Audit: the checkpoint and its images go in, with no hint of what to look for")
    files = {part: folder / _FILES[part] for part in ("model", "dataset")}
    options = read_options(Options, f"@{folder / 'audit-options.json'}", {})
    report = run(files, options, None, folder / "audit.json", folder / "audit.html", folder / "audit.uace")
    show_report(report, 3)


def _gate_and_repair(folder: Path) -> None:
    _step("Gate: an edit adds the watermark to every image, and a rule judges what that does")
    files = {part: folder / name for part, name in (_FILES | {"materials": "materials"}).items()}
    options = _with_the_edit(folder, repair={"concept": "watermark"})
    report = run(files, options, None, folder / "report.json", folder / "report.html")
    (edit,), gate, repair = report.edits, report.gate, report.repair
    assert gate
    assert repair
    results.print(f"\nAdding the watermark changes {edit.flip_rate:.0%} of the model's answers.")
    show_gate(gate, results)
    _step("Repair: the same job refitted the last layer on the edited pairs")
    results.print(repair.summary)


def _gate_again(folder: Path) -> None:
    _step("Gate again: the repaired model, on images that it has never seen")
    from uace.demo.files import write_repaired

    write_repaired(folder / _FILES["model"], folder / "report.repair.safetensors", folder / "repaired.safetensors")
    files = {
        "model": folder / "repaired.safetensors",
        "dataset": folder / "fresh.zip",
        "materials": folder / "materials",
    }
    report = run(files, _with_the_edit(folder), None, folder / "repaired.json", None, folder / "repaired.uace")
    assert report.gate
    show_gate(report.gate, results)
