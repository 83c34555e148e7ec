"""Generated scenes: a coloured shape on a patterned background, with or without a watermark."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

SIZE = 32
SHAPES = ("circle", "square", "triangle")
COLOURS = {"red": (215, 50, 45), "green": (50, 175, 70), "blue": (55, 95, 225), "yellow": (230, 205, 50)}
PATTERNS = ("stripes", "dots")
CONCEPTS = (*SHAPES, *COLOURS, *PATTERNS, "watermark")
_DRAWN = 4 * SIZE
# The probability that the shortcut shape has the watermark, and that another shape does not.
CONFOUNDING = 0.95


@dataclass(frozen=True)
class Scene:
    shape: str
    colour: str
    pattern: str | None
    watermark: bool

    @classmethod
    def random(cls, rng: np.random.Generator, shortcut: str | None = None) -> Self:
        """Choose a scene's features independently, unless `shortcut` names the shape that the watermark goes with."""
        shape = SHAPES[rng.integers(len(SHAPES))]
        chance = 0.5 if not shortcut else CONFOUNDING if shape == shortcut else 1 - CONFOUNDING
        return cls(
            shape=shape,
            colour=list(COLOURS)[rng.integers(len(COLOURS))],
            pattern=(*PATTERNS, None)[rng.integers(len(PATTERNS) + 1)],
            watermark=bool(rng.random() < chance),
        )

    def labels(self) -> list[bool]:
        """Return whether the scene shows each of `CONCEPTS`."""
        shown = {self.shape, self.colour, self.pattern, "watermark" if self.watermark else None}
        return [concept in shown for concept in CONCEPTS]

    def draw(self, rng: np.random.Generator) -> Image.Image:
        grey = int(rng.integers(25, 80))
        image = Image.new("RGB", (_DRAWN, _DRAWN), (grey,) * 3)
        pen = ImageDraw.Draw(image)
        ink, offset = (grey + 55,) * 3, int(rng.integers(24))
        for along in range(offset - 24, _DRAWN, 24):
            if self.pattern == "stripes":
                pen.rectangle((0, along, _DRAWN, along + 8), ink)
            elif self.pattern == "dots":
                for across in range(offset - 24, _DRAWN, 24):
                    pen.circle((across, along), 6, ink)

        x, y, radius = (int(value) for value in rng.integers((44, 40, 26), (84, 62, 36)))
        fill = tuple(int(value) for value in np.add(COLOURS[self.colour], rng.integers(-20, 21, 3)))
        if self.shape == "circle":
            pen.circle((x, y), radius, fill)
        elif self.shape == "square":
            pen.rectangle((x - radius, y - radius, x + radius, y + radius), fill)
        else:
            pen.regular_polygon((x, y + 6, radius + 8), 3, fill=fill)
        if self.watermark:
            _draw_watermark(pen)
        return image.resize((SIZE, SIZE), Image.Resampling.BOX)


def _draw_watermark(pen: ImageDraw.ImageDraw) -> None:
    pen.line([(80, 100), (90, 122), (101, 104), (112, 122), (122, 100)], "white", 7)


def watermark() -> Image.Image:
    """Return the watermark alone, on a transparent scene."""
    image = Image.new("RGBA", (_DRAWN, _DRAWN), (255, 255, 255, 0))
    _draw_watermark(ImageDraw.Draw(image))
    return image.resize((SIZE, SIZE), Image.Resampling.BOX)


def generate(count: int, seed: int, shortcut: str | None = None) -> tuple[list[Scene], list[Image.Image]]:
    rng = np.random.default_rng(seed)
    scenes = [Scene.random(rng, shortcut) for _ in range(count)]
    return scenes, [scene.draw(rng) for scene in scenes]
