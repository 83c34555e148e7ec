"""`--repair`, and how the terminal and the HTML report show its result."""

import json

from benchmarks.servers import UACE
from tests.support.repairs import EDGES, cover, repaired, scenes, two_annotations
from tests.support.samples import refusal
from tests.support.servers import call
from uace.cli.display import results
from uace.cli.report_tables import show_report


def test_the_flag_may_be_repeated(tmp_path):
    given = two_annotations(400)
    for part, content in given.items():
        (tmp_path / part).write_bytes(content)
    parts = [f"--{part}={part}" for part in given]
    done = call([*UACE, "explain", *parts, "--method=bayes", "--repair=sky", "--repair=sea"], tmp_path, COLUMNS="200")
    assert done.returncode == 0, done.stderr
    told = json.loads((tmp_path / "report.json").read_text())["repair"]
    assert told["concept"] == ["sky", "sea"]
    assert (tmp_path / "report.repair.safetensors").exists()
    for change in told["classes"]:
        assert f"{change['name']} 200 {change['before']:.0%} to {change['after']:.0%}" in " ".join(done.stdout.split())


def test_the_terminal_and_the_page_show_what_blocks_a_repair(tmp_path):
    job = repaired(scenes(frame=0.6, spot=0.6), {"frame": 1}, "edges", [EDGES, cover("spot")])
    spot = job.report.repair.edits[1].after
    cells = [f"0.00 to {spot.effect:.2f}", f"0% to {spot.flip_rate:.0%}", f"100% to {spot.accuracy:.0%}"]
    with results.capture() as printed:
        show_report(job.report, 1)
    assert f"spot {' '.join(cells)} blocks the repair" in " ".join(printed.get().split())

    job.save(tmp_path / "report.html")
    section = (tmp_path / "report.html").read_text().partition('<section id="repair">')[2].partition("</section>")[0]
    assert '<bdi>spot</bdi> <span class="badge fail">blocks the repair' in section
    assert "".join(f'<td class="number">{cell.replace("to", "→")}</td>' for cell in cells) in section


def test_a_leak_is_refused_as_one():
    error = refusal(repaired, scenes(20), {"frame": 1}, ["edges swapped", "File shape"], None)
    assert error.code == "cannot_repair"
    assert "'File shape' is a leak" in error.detail
