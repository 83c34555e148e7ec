"""The encoders that a job may name. Only the operator decides where weights come from."""

from uace.contract.built_in_encoders import BUILT_IN
from uace.contract.jobs import Encoder
from uace.errors import UaceError, quote_some
from uace.settings import Settings


def list_encoders(settings: Settings) -> list[Encoder]:
    descriptions = {name: encoder.description for name, encoder in BUILT_IN.items()}
    descriptions |= dict.fromkeys(settings.encoders, "Supplied by the operator.")
    return [
        Encoder(name=name, description=text, default=name == settings.default_encoder)
        for name, text in descriptions.items()
    ]


def check_encoder(name: str, settings: Settings) -> None:
    known = [encoder.name for encoder in list_encoders(settings)]
    if name not in known:
        raise UaceError(
            "unknown_encoder",
            f"There is no encoder {name!r}. Choose one of {quote_some(known, 20)}, "
            "or ask the operator to add it to UACE_ENCODERS on the API and the workers.",
            "options",
        )
