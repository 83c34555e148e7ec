"""The encoders that a job may name. Only the operator decides where weights come from."""

from service.settings import Settings
from uace.contract.jobs import Encoder
from uace.contract.options import Options
from uace.errors import UaceError, quote_some

DEFAULT = Options().encoder
DEMO = "demo"
_BUILT_IN = {
    DEFAULT: "OpenAI's CLIP ViT-B/32.",
    DEMO: "A toy trained on generated scenes. Fit for `uace demo` alone: it knows nothing of photographs.",
}


def list_encoders(settings: Settings) -> list[Encoder]:
    descriptions = _BUILT_IN | dict.fromkeys(settings.encoders, "Supplied by the operator.")
    return [Encoder(name=name, description=text, default=name == DEFAULT) for name, text in descriptions.items()]


def check_encoder(name: str, settings: Settings) -> None:
    known = [encoder.name for encoder in list_encoders(settings)]
    if name not in known:
        raise UaceError(
            "unknown_encoder",
            f"There is no encoder {name!r}. Choose one of {quote_some(known, 20)}, "
            "or ask the operator to add it to UACE_ENCODERS on the API and the workers.",
            "options",
        )
