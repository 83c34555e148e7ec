"""Jobs that the command line runs or opens itself, behind the same methods as `Client`."""

import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from uace.cli.display import messages
from uace.cli.flags import is_file
from uace.client.client import Client
from uace.compare.comparison import compare
from uace.contract.decisions import Comparison, Gate
from uace.contract.options import Options
from uace.contract.report import Report, Top, top_limit
from uace.contract.rules import parse_rules
from uace.errors import UaceError
from uace.gates.gates import judge
from uace.progress import progress_bar
from uace.report.comparison_page import render_comparison
from uace.report.exports import export
from uace.report.reports import Selection
from uace.results.finished import JobInMemory
from uace.results.result_file import read_result
from uace.saving import save_file


class LocalJobs:
    """A local stand-in for `Client`. A job is a result file's path, an id from `run`, or a job id of `client`."""

    def __init__(self, client: Client | None) -> None:
        self._client = client
        self._opened: dict[str, JobInMemory] = {}

    def run(self, files: Mapping[str, Any], options: Options) -> str:
        """Run an explanation in this process, and return its id."""
        from uace.local import explain_locally
        from uace.networks.device_errors import machines_fault
        from uace.running.process_tuning import tune_this_process

        for rule in options.gates:
            if rule.baseline:
                self._open(rule.baseline)  # A wrong path should fail before the job, not after it.
        tune_this_process()
        try:
            # What a library prints must not get into the JSON on stdout.
            with progress_bar(messages) as show, redirect_stdout(sys.stderr):
                job = explain_locally(files, options, show, open_baseline=self._open)
        except Exception as error:
            if fault := machines_fault(error):
                messages.print(str(error))  # The message refers to a worker's log, which here is the terminal.
                raise fault from error
            raise
        self._opened[job.id] = job
        return job.id

    def _open(self, name: str) -> JobInMemory:
        if name not in self._opened:
            self._opened[name] = self._read(name)
        return self._opened[name]

    def _read(self, name: str) -> JobInMemory:
        if is_file(name):
            with Path(name).open("rb") as file:
                return read_result(file, name)
        if self._client is None:
            detail = f"{name!r} is not a file. Give the path of a `result.uace`, or add --url if it is a job's id."
            raise UaceError("unknown_baseline", detail, "rules")
        return read_result(io.BytesIO(self._client.result(name)), name)

    def export(self, name: str, format: str, *, top: Top | None = None, **selection: Any) -> bytes:
        return b"".join(export(self._open(name), format, top, Selection.of(**selection)))

    def report(self, name: str, *, top: Top = 25, **selection: Any) -> Report:
        return Report.model_validate_json(self.export(name, "json", top=top, **selection))

    def result(self, name: str) -> bytes:
        return self.export(name, "uace")

    def measurements(self, name: str) -> bytes:
        return self.export(name, "npz")

    def repair(self, name: str) -> bytes:
        return self.export(name, "safetensors")

    def gate(self, name: str, rules: Sequence[Mapping[str, Any]], *, keep: bool = False) -> Gate:
        """Judge the job by the rules. With `keep`, store the verdict in the job's result file."""
        job = self._open(name)
        gate = judge(job.with_baselines(self._open), parse_rules(rules))
        if keep:
            gate = gate.model_copy(update={"kept_at": datetime.now(UTC)})
            self._opened[name] = job.with_gate(gate)
            save_file(Path(name), [self.result(name)])
        return gate

    def compare(self, name: str, other: str, *, top: Top, target: str | None) -> Comparison:
        return compare(self._open(name), self._open(other), target, top_limit(top))

    def comparison_html(self, name: str, other: str) -> bytes:
        return render_comparison(self._open(name), self._open(other)).encode()
