"""Generated requests get no 500, and no answer that the OpenAPI document does not declare."""

import subprocess
import sys
from pathlib import Path

from tests.support.samples import parts

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_api_keeps_to_its_schema(production, tmp_path):
    job_id = production.wait(production.submit({"methods": ["uace", "ycbm"]}, **parts()))["id"]
    # Generated ids would only ever meet 404, so these routes get a real job.
    routes = [
        "get_report",
        "get_report_csv",
        "get_report_html",
        "get_explanation",
        "judge_explanation",
        "get_image_concepts",
    ]
    real_job = f"""[[operations]]
include-operation-id = {[*routes, "compare_explanations"]}
parameters = {{id = "{job_id}", other = "{job_id}", name = "row 1"}}
"""
    (tmp_path / "schemathesis.toml").write_text(real_job)
    command = [
        Path(sys.executable).parent / "schemathesis",
        "run",
        f"{production.url}/openapi.json",
        f"--checks={CHECKS}",
    ]
    options = ["--seed=0", "--max-examples=10", "--phases=examples,fuzzing", "--suppress-health-check=all"]
    # Removal is left out here only because it would take other tests' jobs; it runs below, on generated ids.
    for selection in ("--exclude-operation-id=delete_explanation", "--include-operation-id=delete_explanation"):
        done = subprocess.run([*command, *options, selection], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:]
