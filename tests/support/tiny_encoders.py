"""Encoders with random weights, saved as their libraries save real ones, and a way to run them."""

import json
import string

import open_clip
import safetensors.torch
import torch
import transformers
from torch.utils.data import default_collate

from uace.networks.cache import Cache
from uace.networks.encoders.embeddings import Embeddings
from uace.networks.encoders.sources import DEMO_FOLDER
from uace_service.settings import ServiceSettings

CONTEXT = 64
_TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
_CHARACTERS = string.ascii_letters + string.digits + ".,-"


def embeddings(name="demo", **settings):
    settings = ServiceSettings(cache_bytes=0, **settings)
    return Embeddings(name, Cache("local", settings), settings, lambda *_: None)


def embed(encoder, images, concepts, *prompts):
    network = encoder.reader.load()
    batch = default_collate([network.prepare(image) for image in images])
    return network.run(batch)["embeddings"].numpy(), encoder.of_concepts(concepts, prompts or ["{}"])[0]


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def _save(folder, family, processor, text=None, vision=None, **saving):
    torch.manual_seed(0)
    text = _TOWER | {"vocab_size": len(processor.tokenizer), "max_position_embeddings": CONTEXT} | (text or {})
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=_TOWER | vision)
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder, **saving)
    processor.save_pretrained(folder)
    return folder


def clip(folder, **saving):
    pieces = [*_CHARACTERS, *(f"{character}</w>" for character in _CHARACTERS), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab=_numbered(pieces), merges=[])
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    processor = transformers.CLIPProcessor(images, tokenizer)
    return _save(folder, "CLIP", processor, ends, {"image_size": 32, "patch_size": 8}, **saving)


def _gemma(kind):
    """As the published SigLIP 2 models have it: padded on the right, with no mask, and with bytes to fall back on."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *_CHARACTERS, *(f"<0x{at:02X}>" for at in range(256))]
    settings = {"padding_side": "right", "model_input_names": ["input_ids"], "add_eos_token": True}
    return kind(vocab=_numbered(pieces), merges=[], add_bos_token=False, **settings)


def siglip2(folder):
    """Of a fixed size, which is SigLIP's architecture with a tokenizer that keeps capitals."""
    images = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.SiglipProcessor(images, _gemma(transformers.GemmaTokenizer))
    return _save(folder, "Siglip", processor, vision={"image_size": 32, "patch_size": 8})


def siglip2_naflex(folder):
    """It keeps each image's shape."""
    processor = transformers.Siglip2Processor(
        transformers.Siglip2ImageProcessor(), _gemma(transformers.Siglip2Tokenizer)
    )
    return _save(folder, "Siglip2", processor, vision={"num_patches": 256, "patch_size": 16})


def clipa(folder, **text):
    """In open_clip's format, with BERT's tokenizer, 16 tokens and pooling at the last."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[BOS]", "[EOS]", "red", "cat"]
    transformers.BertTokenizer(_numbered(pieces), bos_token="[BOS]", eos_token="[EOS]").save_pretrained(folder)
    config = json.loads((DEMO_FOLDER / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"] |= {"context_length": 16, "vocab_size": len(pieces), "no_causal_mask": True}
    config["model_cfg"]["text_cfg"] |= {"hf_tokenizer_name": "bert-base-uncased", "pool_type": "last"} | text
    torch.manual_seed(0)
    safetensors.torch.save_model(open_clip.CLIP(**config["model_cfg"]), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder


def plain_similarities(name, images, texts, **loading):
    """As the model cards do it, one text at a time."""
    model = transformers.AutoModel.from_pretrained(name, **loading).eval()
    processor = transformers.AutoProcessor.from_pretrained(name, **loading)
    is_clip = model.config.model_type == "clip"
    padding = {} if is_clip else {"padding": "max_length", "max_length": CONTEXT}
    with torch.no_grad():
        seen = model.get_image_features(**processor(images=images, return_tensors="pt")).pooler_output
        read = [
            model.get_text_features(
                **processor(text=[text if is_clip else text.lower()], return_tensors="pt", **padding)
            )
            for text in texts
        ]
    return torch.cosine_similarity(seen[:, None], torch.cat([one.pooler_output for one in read]), dim=2).numpy()
