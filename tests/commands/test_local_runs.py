"""The command line with no service, and with the one that `uace serve` starts."""

import json
import shutil
import sys

import pytest

import uace
from benchmarks.servers import UACE
from tests.support.gating import confounded, rule
from tests.support.servers import call

PARTS = ["--activations=honest.npz", "--concepts=concepts.txt", "--annotations=marks.csv"]
NO_SKY = json.dumps([rule("not_relied_on", "*", "sky")])
UNCHANGED = json.dumps([rule("unchanged", concept="sky")])
# A command that tries to reach a service fails with this.
NO_SERVICE = {"UACE_URL": "no address"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with the inputs of two models, and last night's result, which is the honest one's."""
    folder = tmp_path_factory.mktemp("local")
    for name, reliance in (("honest", 0), ("cheat", 4)):
        case = confounded(reliance, together=0.6)
        (folder / f"{name}.npz").write_bytes(case.parts["activations"])
    (folder / "concepts.txt").write_bytes(case.parts["concepts"])
    (folder / "marks.csv").write_bytes(case.marks)
    assert call([*UACE, "explain", *PARTS, "--output=last night/report.json"], folder).returncode == 0
    return folder


def answer(folder, *arguments, **environment):
    done = call([*UACE, *arguments, "--json"], folder, **environment)
    return done.returncode, json.loads(done.stdout)


def test_last_nights_file_is_tonights_baseline(folder):
    baseline, cheat = "last night/result.uace", ["--activations=cheat.npz", *PARTS[1:]]
    code, report = answer(folder, "explain", *cheat, "--rules", UNCHANGED, "--baseline", baseline)
    assert (code, report["gate"]["verdict"]) == (1, "fail")
    assert uace.load(folder / "result.uace").report == uace.Report.model_validate(report)

    def offline(*arguments):
        return answer(folder, *arguments, **NO_SERVICE)

    assert offline("gate", "result.uace") == (1, report["gate"])
    assert offline("gate", "result.uace", "--rules", UNCHANGED, "--baseline", baseline) == (1, report["gate"])
    assert offline("gate", baseline, "--rules", NO_SKY)[0] == 0
    _, comparison = offline("compare", "result.uace", baseline, "--output=changes.html")
    assert comparison["reliance_changes"][0]["concept"] == "sky"
    assert "sky" in (folder / "changes.html").read_text()
    _, shown = offline("report", "result.uace", "--class=plane", "--top=2", "--output=plane.csv")
    (plane,) = shown["methods"]["uace"]["classes"]
    assert (plane["name"], len(plane["importances"])) == ("plane", 2)
    assert len((folder / "plane.csv").read_text().splitlines()) == 3

    accurate = '[{"expect": "accurate", "min_accuracy": 0.1}]'
    (folder / "result.uace").chmod(0o600)
    assert offline("gate", "result.uace", "--rules", accurate, "--keep")[0] == 0
    assert (folder / "result.uace").stat().st_mode & 0o777 == 0o600
    assert uace.load(folder / "result.uace").report.gate.verdict == "pass"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["gate", "missing.uace"], "file_error"),
        (["report", "last night/report.json"], "invalid_result"),
        (["explain", *PARTS, "--rules", UNCHANGED, "--baseline=an-id"], "unknown_baseline"),
        (["explain", *PARTS, "--rules", UNCHANGED, "--baseline=./result.uace"], "invalid_parameter"),
        (["explain", *PARTS, "--rules", UNCHANGED, "--baseline=b.uace", "--result=b.uace"], "invalid_parameter"),
        (["explain", *PARTS, "--output=other.uace"], "invalid_parameter"),
        (["explain", *PARTS, "--html=same", "--result=same"], "invalid_parameter"),
        (["compare", "a.uace", "b.uace", "--output=a.uace"], "invalid_parameter"),
        (["submit", *PARTS, "--rules", UNCHANGED, "--baseline=last night/result.uace"], "invalid_rules"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_an_error_and_no_verdict(folder, arguments, code):
    status, printed = answer(folder, *arguments)
    assert (status, printed["error"]["code"]) == (2, code)


def test_an_earlier_result_does_not_pass_for_that_of_a_failed_run(folder):
    shutil.copy(folder / "last night/result.uace", folder / "stale.uace")
    assert answer(folder, "explain", *PARTS, "--class=unknown", "--result=stale.uace")[0] == 2
    assert answer(folder, "gate", "stale.uace", "--rules", NO_SKY)[0] == 2


def test_a_report_can_go_to_a_pipe(folder):
    done = call(["bash", "-c", '"$@" --output >(cat > piped.json); wait $!', "bash", *UACE, "explain", *PARTS], folder)
    assert json.loads((folder / "piped.json").read_text())["provenance"]["images"]["used"] == 600, done.stderr


def test_a_job_through_uace_serve_has_the_local_numbers_and_takes_a_file_as_its_baseline(folder, embedded):
    baseline, served = "last night/result.uace", {"UACE_URL": embedded.url}
    _, report = answer(folder, "explain", *PARTS, "--output=served.json", "--result=served.uace", **served)
    assert embedded.job(report["id"])["status"] == "succeeded"
    local, downloaded = (uace.load(folder / name).to_dataframe() for name in (baseline, "served.uace"))
    assert downloaded["mean"].tolist() == pytest.approx(local["mean"].tolist(), abs=1e-9)
    assert answer(folder, "gate", report["id"], "--rules", UNCHANGED, "--baseline", baseline, **served)[0] == 0
    assert answer(folder, "compare", baseline, report["id"], **served)[1]["total"] == 0


def test_a_local_run_works_without_the_service_and_the_workers(folder):
    script = f"""
import sys, uace, uace.cli
uace.explain(activations="honest.npz", concepts="concepts.txt", progress=False).save("library.html")
sys.argv = ["uace", "explain", *{PARTS}, "--output=own/report.json"]
try:
    uace.cli.main()
except SystemExit as ending:
    assert not ending.code
print([name for name in sys.modules if name.startswith(("uace_service", "uace_workers", "fastapi", "celery"))])
"""
    done = call([sys.executable, "-c", script], folder)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[]"), done.stderr
