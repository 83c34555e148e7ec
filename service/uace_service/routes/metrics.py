"""The Prometheus endpoint."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.store import counters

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

    def _by_label(self, name: str) -> dict[str, float]:
        return {label: value for (counter, label), value in self.now.counts.items() if counter == name}

    def collect(self) -> Iterator[Metric]:
        now = self.now
        yield GaugeMetricFamily("uace_queue_depth", "Jobs that wait.", now.active["queued"])
        yield GaugeMetricFamily("uace_queue_age_seconds", "The age of the oldest of them.", now.oldest_queued_seconds)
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
def get_metrics(backend: BackendOf, _: Owner) -> Response:
    """Figures of the whole service, over all owners."""
    return Response(generate_latest(_Collector(counters.snapshot(backend.db))), media_type=CONTENT_TYPE_PLAIN_0_0_4)
