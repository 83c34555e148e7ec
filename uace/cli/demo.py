"""`uace demo`: find a planted shortcut, through the real service."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from uace import full_install
from uace.cli.display import messages, results, show_gate
from uace.cli.explain import run
from uace.cli.flags import read_edits
from uace.cli.report_tables import show_report
from uace.cli.requests import read_options
from uace.contract.options import Options

commands = typer.Typer()
_FILES = {"model": "model.safetensors", "dataset": "probe.zip", "concepts": "concepts.txt", "annotations": "labels.csv"}


@commands.command()
def demo(
    folder: Annotated[Path, typer.Option(file_okay=False, help="Where to leave the files.")] = Path("uace-demo"),
    encoder: Annotated[str | None, typer.Option(help="In place of the demo's own, such as siglip-b-16.")] = None,
) -> None:
    """Train a classifier that cheats, and catch it. Without --encoder, nothing is downloaded."""
    write_inputs = full_install.load("uace_workers.demo.files:write_inputs", "The demo")
    messages.print("Training a shape classifier on scenes in which a watermark goes with squares, and an honest one.")
    write_inputs(folder)
    messages.print("Starting a service, and asking it what the classifier relies on.")
    options = read_options(Options, f"@{folder / 'options.json'}", {}, encoder=encoder)
    if encoder:
        (folder / "options.json").write_text(options.model_dump_json(exclude_unset=True, indent=2), encoding="utf-8")
    files = {part: folder / name for part, name in _FILES.items()}
    edited = read_options(Options, f"@{folder / 'options.json'}", {}, edits=read_edits(f"@{folder / 'edits.json'}"))
    report = run(
        files | {"materials": folder / "materials"}, edited, None, folder / "report.json", folder / "report.html"
    )
    show_report(report, 3)
    if report.gate:
        show_gate(report.gate, results)

    (edit,), performance = report.edits, report.performance
    assert performance
    results.print(
        f"\nThe model is right for {performance.accuracy:.0%} of the probe images. Adding the watermark to them flips "
        f"{edit.flip_rate:.0%} of its predictions, and leaves it right for {edit.accuracy_after:.0%}.",
        style="bold",
    )
    results.print(f"Open {folder / 'report.html'} to see the evidence.")
    parts = " ".join(f"-F {part}=@{name}" for part, name in (_FILES | {"options": "options.json"}).items())
    results.print(
        "\nTo repeat this by hand, without the edit, run `uace serve`, and in another terminal:\n\n"
        f"  cd {shlex.quote(str(folder.resolve()))}\n"
        "  API=http://127.0.0.1:8000\n"
        f"  ID=$(curl -sS $API/explanations {parts} | cut -d'\"' -f4)\n"
        '  while curl -sS $API/explanations/$ID | grep -Eq \'"status":"(queued|running)"\'; do sleep 1; done\n'
        '  curl -sS "$API/explanations/$ID/report?class=square&top=3"'
    )
