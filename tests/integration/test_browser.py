"""The OpenAPI page, in a real browser."""

import json
import re

from tests.support.browser import launched
from tests.support.samples import parts


def test_the_upload_form_submits_a_job_with_no_outside_request(embedded):
    with launched() as browser:
        page = browser.new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{embedded.url}/docs")
        operation = page.locator("#operations-explanations-submit_explanation")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        for name, content in parts().items():
            upload = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
            operation.locator(f"tr[data-property-name={name}] input[type=file]").set_input_files(upload)
        page.wait_for_timeout(600)  # Swagger UI debounces its inputs.
        with page.expect_response("**/explanations") as answer:
            operation.get_by_role("button", name="Execute").click()
        assert answer.value.status == 202, answer.value.text()
        job = embedded.wait(answer.value.json()["id"])
    assert (job["status"], job["name"]) == ("succeeded", "nightly")
    assert all(url.startswith((embedded.url, "data:")) for url in requested)


def test_the_schema_types_options_and_report(embedded):
    document = embedded.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document))) <= schemas.keys()
    assert schemas["Options"]["additionalProperties"] is False
    assert "pyro" in schemas["UaceOptions"]["properties"]["tuning"]["enum"]
    assert {"mean", "variance", "credible_interval"} <= schemas["Importance"]["properties"].keys()
