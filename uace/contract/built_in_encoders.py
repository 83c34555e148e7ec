"""The encoders that need no setting."""

from dataclasses import dataclass

CLIP = "clip-vit-b-32"
SIGLIP = "siglip-b-16"
DEMO = "demo"
# The network that finds the subject of an image.
MASK_MODEL = "hf-hub:facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"


@dataclass(frozen=True)
class BuiltIn:
    description: str
    repository: str | None = None
    """The repository on huggingface.co, or None for the demo's encoder, whose files are in the package."""
    revision: str | None = None


BUILT_IN = {
    SIGLIP: BuiltIn(
        "Google's SigLIP ViT-B/16, for English concepts.",
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    ),
    CLIP: BuiltIn("OpenAI's CLIP ViT-B/32, as in the paper.", "timm/vit_base_patch32_clip_224.openai"),
    DEMO: BuiltIn("A toy trained on generated scenes. Fit for `uace demo` alone: it knows nothing of photographs."),
}
