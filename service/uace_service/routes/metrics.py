"""The Prometheus endpoint."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from uace.errors import UaceError
from uace.running.splitting import ROLES
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.store import counters
from uace_service.store.waiting import WaitingJob, waiting_jobs

router = APIRouter(tags=["service"])
_KINDS = ("classifier_outputs", "image_embeddings", "text_embeddings")
# Name, help text, label, and the label values to export even at zero, so that PromQL's `rate` sees their first rise.
_COUNTERS = (
    ("jobs_finished", "Jobs that have ended.", "status", ("succeeded", "failed", "cancelled")),
    ("job_errors", "Failed jobs.", "code", ()),
    ("gate_verdicts", "Verdicts of `options.gates`.", "verdict", ("pass", "fail", "inconclusive")),
    ("cache_hits", "Rows that succeeded jobs reused.", "kind", _KINDS),
    ("cache_misses", "Rows that succeeded jobs computed.", "kind", _KINDS),
    ("webhooks", "Webhook attempts.", "outcome", ("delivered", "retried", "failed")),
)


@dataclass(frozen=True)
class _Collector:
    now: counters.Snapshot
    waiting: list[WaitingJob]

    def _by_label(self, name: str) -> dict[str, float]:
        return {label: value for (counter, label), value in self.now.counts.items() if counter == name}

    def collect(self) -> Iterator[Metric]:
        now = self.now
        yield GaugeMetricFamily("uace_queue_depth", "Jobs that wait.", now.active["queued"])
        longest = max([now.oldest_queued_seconds, *(job.waited_seconds for job in self.waiting)])
        yield GaugeMetricFamily("uace_queue_age_seconds", "The longest wait of a queued or split job.", longest)
        split = GaugeMetricFamily("uace_jobs_waiting", "Split jobs that wait for a worker.", labels=["role"])
        for role in ROLES:
            split.add_metric([role], sum(job.role == role for job in self.waiting))
        yield split
        yield GaugeMetricFamily("uace_jobs_running", "Jobs that have started.", now.active["running"])
        yield GaugeMetricFamily("uace_shards_queued", "Shards that wait.", now.shards.get("networks", 0))
        yield GaugeMetricFamily("uace_workers", "Workers that have been heard from lately.", now.workers)
        for name, description, label, usual in _COUNTERS:
            family = CounterMetricFamily(f"uace_{name}", description, labels=[label])
            for value, count in (dict.fromkeys(usual, 0.0) | self._by_label(name)).items():
                family.add_metric([value], count)
            yield family
        stages = SummaryMetricFamily("uace_stage_seconds", "Time in each stage of succeeded jobs.", labels=["stage"])
        for stage, count in self._by_label("stage_runs").items():
            stages.add_metric([stage], int(count), now.counts.get(("stage_seconds", stage), 0))
        yield stages


@router.get("/metrics", response_class=PlainTextResponse, responses=declare(401, 403, 503))
def get_metrics(request: Request, backend: BackendOf, owner: Owner) -> Response:
    """Get the whole service's metrics for Prometheus.

    Once there are API keys, only the operator's key may read them.
    """
    operator = backend.settings.metrics_owner
    if getattr(request.state, "signed_in", False) and owner != operator:
        detail = f"The metrics cover all owners, so they need a key from `uace keys create {operator}`."
        raise UaceError("operator_only", detail, "Authorization")
    collector = _Collector(counters.snapshot(backend.db), waiting_jobs(backend.db))
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)
