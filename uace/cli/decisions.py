"""`uace gate` and `uace compare`."""

from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer
from rich.console import Console

from uace.cli import flags, summaries
from uace.cli.comparison_tables import show_comparison
from uace.cli.display import print_json, results, show_gate
from uace.cli.sources import finished_jobs
from uace.contract.decisions import Gate
from uace.errors import UaceError

commands = typer.Typer()
# 2 is an error, as it is for a mistake in the arguments.
EXIT_CODES = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}


class Concluded(BaseException):
    """Carries a verdict's exit code to `main`. `typer.Exit(1)` would look the same as a broken pipe or an abort."""


def conclude(gate: Gate, console: Console | None) -> NoReturn:
    if console:
        show_gate(gate, console)
    raise Concluded(EXIT_CODES[gate.verdict])


@commands.command()
def gate(
    job_id: flags.JobOrFile,
    rules: flags.RulesJson = None,
    baseline: flags.Baseline = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Store the result as the job's verdict, for its report.")
    ] = False,
    junit: Annotated[Path | None, typer.Option(dir_okay=False, help="Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a Markdown summary here.")] = None,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Judge a model by rules, and exit with the verdict.

    This waits for the job, and uses the job's own rules unless you give --rules. The exit code is 0 for pass, 1 for
    fail, 3 for inconclusive and 2 for an error.
    """
    listed = flags.read_rules(rules or "[]", baseline) if rules is not None or baseline else None
    flags.prepare_output(junit, markdown)
    baselines = [name for rule in listed or [] if isinstance(name := rule.get("baseline"), str)]
    if keep and not flags.is_file(job_id):
        flags.refuse_files_as_baselines(baselines)
    # A service opens the baselines of its own jobs. They are fetched here only if one of the jobs is a file.
    needed = [job_id, *baselines] if any(map(flags.is_file, [job_id, *baselines])) else [job_id]
    with finished_jobs(url, needed, timeout) as jobs:
        answer = jobs.gate(job_id, listed, keep=keep) if listed else jobs.report(job_id, top=1).gate
    if answer is None:
        raise UaceError("invalid_rules", "The job was run with no rules. Give some with --rules.")
    for path, render in ((junit, summaries.junit), (markdown, summaries.markdown)):
        if path:
            path.write_text(render(answer), encoding="utf-8")
    if as_json:
        print_json(answer)
    conclude(answer, None if as_json else results)


@commands.command()
def compare(
    job_id: flags.JobOrFile,
    other: Annotated[
        str, typer.Argument(metavar="OTHER", help="The file or job to compare with, such as production's.")
    ],
    top: Annotated[int, typer.Option(min=1, help="The most changes to list.")] = 15,
    target: Annotated[
        Literal["logit", "centred_logit"] | None,
        typer.Option(help="The model output to compare.", show_default="centred_logit"),
    ] = None,
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="Also save it here, as an HTML page.")] = None,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Print what changed from OTHER to JOB, in accuracy, reliance and correlations.

    This waits until both jobs have finished.
    """
    flags.prepare_output(output)
    with finished_jobs(url, [job_id, other], timeout) as jobs:
        comparison = jobs.compare(job_id, other, top=top, target=target)
        if output:
            output.write_bytes(jobs.comparison_html(job_id, other))
    print_json(comparison) if as_json else show_comparison(comparison)
