"""`make embeddings`: embed the texts that every job shares, and write them into the package."""

from typing import Any

from uace.audit.vocabulary import all_texts
from uace.contract.built_in_encoders import SIGLIP
from uace.contract.options import Options
from uace.methods.decoys import WORDS
from uace.networks.encoders import shipped_texts
from uace.networks.encoders.sources import Source
from uace.settings import Settings


def texts_to_ship() -> list[str]:
    options = Options.parse({"encoder": SIGLIP, "discover": True})
    decoys = [prompt.replace("{}", word) for prompt in options.prompts for word in WORDS]
    return sorted({*all_texts(options), *decoys})


def main() -> None:
    from uace.networks.encoders.encoder import Encoder

    settings = Settings(encoders={}, device="cpu", encoder_precision="float32")
    texts = texts_to_ship()
    embedded: dict[str, Any] = {}
    for places, embeddings in Encoder(SIGLIP, settings).embed_texts(texts):
        embedded |= {texts[place]: row for place, row in zip(places, embeddings.numpy(), strict=True)}
    files = Source.of(SIGLIP, settings).digests()
    assert files
    shipped_texts.write(files, {text: embedded[text] for text in texts})


if __name__ == "__main__":
    main()
