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
    code: str
    """A stable name for the error. The set of codes is open-ended."""
    detail: str
    """The cause and the remedy."""
    part: str | None = None
    """The part or parameter of the request that is at fault, if one is."""


class Notice(Answer):
    """A warning or a doubt: the job succeeded, but read its numbers with this in mind."""

    code: str
    detail: str


class Problem(Failure):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int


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
    "estimating": "Ranking the concepts",
    "training": "Training on the background images",
    "attributing": "Hiding regions",
    "thumbnails": "Making thumbnails",
    "searching": "Searching for shortcuts",
    "judging": "Checking the rules",
    "storing": "Saving the results",
}


class Progress(Answer):
    stage: str
    done: int
    total: int
    """0 when the stage has no steps to count."""

    @property
    def title(self) -> str:
        """The stage in words."""
        return _STAGE_TITLES.get(self.stage, self.stage)


class Links(Answer):
    self: str
    report: str
    cancel: str
    report_html: str | None = None
    report_csv: str | None = None
    gate: str | None = None
    measurements_npz: str | None = None

    @classmethod
    def of(cls, kind: str, job_id: str) -> "Links":
        path = f"/{kind}s/{job_id}"
        routes = ["report", "report.html", "cancel"]
        routes += ["report.csv", "gate", "measurements.npz"] if kind == "explanation" else []
        return cls.model_validate({"self": path} | {route.replace(".", "_"): f"{path}/{route}" for route in routes})


class WebhookState(Answer):
    status: Literal["pending", "delivered", "failed"] = "pending"
    attempts: int = 0
    error: str | None = None
    """What went wrong in the last attempt."""


class Job(Answer):
    id: str
    kind: str = "explanation"
    name: str | None
    tags: dict[str, str]
    status: Status
    progress: Progress
    attempt: int
    """How many times a worker has started the job."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: Failure | None
    verdict: Verdict | None = None
    """The verdict of `options.gates`, once the job has succeeded, or of a gate that was kept with it."""
    assumption: str | None = None
    """What a stored `pass` took on trust, through the removed key `assume_present`. Null in a new verdict."""
    webhook: WebhookState | None = None
    links: Links

    def under(self, prefix: str) -> "Job":
        """Return the job with this path before each of its links."""
        links = {name: link and prefix + link for name, link in self.links}
        return self.model_copy(update={"links": self.links.model_copy(update=links)}) if prefix else self


class JobPage(Answer):
    items: list[Job]
    next_cursor: str | None
    """Pass it as `cursor` for the next page. Null on the last page."""


class Artifact(Answer):
    id: str
    """`sha256:…`, for use in `options.inputs`."""
    size: int


class Encoder(Answer):
    name: str
    description: str
    default: bool


class EncoderList(Answer):
    items: list[Encoder]


class Health(Answer):
    status: Literal["ok"] = "ok"
