"""The embeddings that come with the package are the default encoder's. If this fails, run `make embeddings`."""

import numpy as np
import pytest

from tests.support.servers import unavailable
from tests.support.tiny_encoders import embeddings
from uace.contract.built_in_encoders import BUILT_IN, SIGLIP
from uace.methods.decoys import WORDS
from uace.networks.encoders.embeddings import DECOYS
from uace.networks.encoders.shipped_texts import shipped_for
from uace.networks.encoders.sources import Source
from uace.pipelines.explanation.embed_vocabulary import texts_to_ship
from uace.settings import Settings

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def shipped():
    source = Source.of(SIGLIP, Settings())
    try:
        source.fetch(lambda *_: None)
    except OSError as error:
        unavailable(f"SigLIP could not be downloaded: {error}")
    return shipped_for(source.digests())


def test_they_are_of_todays_texts_and_equal_plain_transformers(shipped):
    import transformers

    assert list(shipped) == texts_to_ship()
    texts = list(shipped)[::60]
    place = {"pretrained_model_name_or_path": BUILT_IN[SIGLIP].repository, "revision": BUILT_IN[SIGLIP].revision}
    tokens = transformers.AutoTokenizer.from_pretrained(**place)(texts, padding="max_length", return_tensors="pt")
    expected = transformers.SiglipTextModel.from_pretrained(**place)(**tokens).pooler_output.detach().numpy()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose([shipped[text] for text in texts], expected, atol=1e-5)


def test_they_spare_loading_the_encoder_and_serve_no_other(shipped):
    encoder = embeddings(SIGLIP)
    found, use = encoder.of_concepts(WORDS, ["{}"], DECOYS)
    assert (use.misses, encoder.device) == (0, None)
    np.testing.assert_allclose(found, [shipped[word] for word in WORDS], atol=1e-6)
    assert not shipped_for(Source.of("demo", Settings()).digests())
