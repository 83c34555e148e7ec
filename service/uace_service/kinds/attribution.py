"""An attribution: the Shapley value of each region of some images."""

from uace.contract.attributions import AttributionOptions, AttributionReport
from uace.contract.parts import AttributionParts, describe
from uace_service.admission.attribution import admit_attribution
from uace_service.kinds.base import JobKind, WholeReport
from uace_service.store import attributions
from uace_service.web import attribution_page

KIND = JobKind(
    AttributionOptions,
    describe(AttributionParts),
    admit_attribution,
    attributions.write,
    WholeReport(AttributionReport, attributions.read, lambda found: found.report, attribution_page.render_attribution),
)
