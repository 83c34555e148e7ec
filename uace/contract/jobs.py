"""Jobs, artifacts, encoders and errors as the service returns them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Verdict = Literal["pass", "fail", "inconclusive"]
ACTIVE: tuple[Status, ...] = ("queued", "running")
Interval = tuple[float, float]


class Answer(BaseModel):
    model_config = ConfigDict(
        allow_inf_nan=False,
        defer_build=True,  # A command uses few of the models, and should start quickly.
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Failure(Answer):
    """An error."""

    code: str
    """A stable name for the error. Later releases may add codes."""
    detail: str
    """The cause and the remedy."""
    part: str | None = None
    """The part or parameter of the request that is at fault, if one is."""


class Notice(Answer):
    """A warning: the job succeeded, but read its numbers with this in mind."""

    code: str
    """A stable name for the warning."""
    detail: str
    """What happened, and what to do."""


class Problem(Failure):
    """The body of an error response, as in RFC 9457."""

    type: str = "about:blank"
    """Always `about:blank`. Use `code` to tell errors apart."""
    title: str
    """The HTTP status in words."""
    status: int
    """The HTTP status."""


_STAGE_TITLES = {
    "queued": "Waiting for a worker",
    "starting": "Starting",
    "inputs": "Opening the files",
    "model": "Loading the model",
    "downloading": "Downloading a network",
    "encoder": "Loading the encoder",
    "concepts": "Reading the concepts",
    "images": "Looking at the images",
    "masks": "Finding the subjects",
    "edits": "Editing the images",
    "repairing": "Repairing the model",
    "estimating": "Weighing the concepts",
    "training": "Training on the background images",
    "attributing": "Hiding regions",
    "thumbnails": "Making thumbnails",
    "searching": "Searching for shortcuts",
    "judging": "Judging the rules",
    "storing": "Saving the results",
}


class Progress(Answer):
    stage: str
    """What the job is doing, such as `queued`, `images`, `edits` or `done`. It is for display, and may change between
    releases."""
    done: int
    """How many of the stage's steps are done."""
    total: int
    """How many steps the stage has. 0 if it has none to count."""

    @property
    def title(self) -> str:
        """The stage in words."""
        return _STAGE_TITLES.get(self.stage, self.stage)


class Links(Answer):
    """The paths of a job's routes. Those that its kind lacks are null."""

    self: str
    """The job itself."""
    report: str
    """Its report as JSON."""
    cancel: str
    """The route that cancels it."""
    report_html: str | None = None
    """Its report as a page."""
    report_csv: str | None = None
    """Its report as a table."""
    gate: str | None = None
    """The route that judges it by rules."""
    measurements_npz: str | None = None
    """Its values for each image."""

    @classmethod
    def of(cls, kind: str, job_id: str) -> "Links":
        path = f"/{kind}s/{job_id}"
        routes = ["report", "report.html", "cancel"]
        routes += ["report.csv", "gate", "measurements.npz"] if kind == "explanation" else []
        return cls.model_validate({"self": path} | {route.replace(".", "_"): f"{path}/{route}" for route in routes})


class WebhookState(Answer):
    status: Literal["pending", "delivered", "failed"] = "pending"
    """Whether the webhook has been delivered."""
    attempts: int = 0
    """How many times the service has tried."""
    error: str | None = None
    """What went wrong in the last attempt."""


class Job(Answer):
    """A job in a service, and how far it has got."""

    id: str
    """The job's id."""
    kind: str = "explanation"
    """The kind of job. An audit is an `explanation`."""
    name: str | None
    """The name from its options."""
    tags: dict[str, str]
    """The tags from its options."""
    status: Status
    """Whether the job has run. This says nothing about the model: see `verdict`."""
    progress: Progress
    """How far it has got."""
    waiting_for: str | None = None
    """The role of the worker that a split job waits for, `networks` or `estimates`. Null while any part of it runs."""
    attempt: int
    """How many times a worker has started the job."""
    created_at: datetime
    """When it was submitted."""
    started_at: datetime | None
    """When a worker started it. Null until then."""
    finished_at: datetime | None
    """When it ended. Null until then."""
    error: Failure | None
    """Why it failed. Null unless it did."""
    verdict: Verdict | None = None
    """The verdict of `options.gates`, once the job has succeeded, or of a gate that was kept with it."""
    assumption: str | None = None
    """Null, except in a `pass` that an earlier release stored with `assume_present`, where it says what was assumed."""
    webhook: WebhookState | None = None
    """The state of its webhook. Null if it has none."""
    links: Links
    """Where to go next."""

    @property
    def shown_progress(self) -> Progress:
        """The progress to show a person: the job's own, or what it waits for."""
        if self.waiting_for:
            return Progress(stage=f"Waiting for a worker with the role {self.waiting_for}", done=0, total=0)
        return self.progress

    def under(self, prefix: str) -> "Job":
        """Return the job with this path before each of its links."""
        links = {name: link and prefix + link for name, link in self.links}
        return self.model_copy(update={"links": self.links.model_copy(update=links)}) if prefix else self


class JobPage(Answer):
    """One page of a list of jobs."""

    items: list[Job]
    """The jobs, newest first."""
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last page."""


class Artifact(Answer):
    """An uploaded file."""

    id: str
    """`sha256:…`, for use in `options.inputs`."""
    size: int
    """Its size in bytes."""


class Encoder(Answer):
    name: str
    """The name to give as the option `encoder`."""
    description: str
    """What the encoder is."""
    default: bool
    """Whether jobs that name no encoder use this one."""


class EncoderList(Answer):
    items: list[Encoder]
    """The encoders that the service offers."""


class Health(Answer):
    status: Literal["ok"] = "ok"
    """Always `ok`. A service that is not ready answers with an error."""
