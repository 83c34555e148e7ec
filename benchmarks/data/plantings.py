"""Thirteen kinds of shortcut, each planted in three sets of photographs."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from string import ascii_uppercase

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from benchmarks.data.confounded import SIDE, Pairs
from benchmarks.shared import Setup, picture
from uace.stats.columns import Flags, Indices

Random = np.random.Generator
DATASETS = ("pets", "cub", "stl10")
_INSET = 140


@dataclass(frozen=True)
class Photographs:
    name: str
    classes: list[str]
    labels: Indices
    pictures: list[Image.Image]
    scenes: tuple[list[Image.Image], list[Image.Image]]
    """Forests and seas."""
    cats: list[Image.Image]
    """Each of `pets`, cut out."""


@cache
def _props(setup: Setup) -> tuple[tuple[list[Image.Image], list[Image.Image]], list[Image.Image]]:
    scenes, masks, cats = setup.files("scenes/images.zip"), setup.pictures("pets/masks.zip"), []
    forests, seas = ([picture(f) for name, f in scenes.items() if name.startswith(kind)] for kind in ("forest", "sea"))
    for name, cat in setup.pictures("pets/images.zip").items():
        cat.putalpha(masks[f"{name.rpartition('.')[0]}.png"].convert("L").point(lambda value: 255 * (value > 127)))
        cats.append(cat)
    return (forests, seas), cats


def photographs(setup: Setup, name: str) -> Photographs:
    """Two breeds of cat, thirty species of bird, or cars and airplanes."""
    files = setup.files(f"{name}/images.zip")
    classes, labels = np.unique([path.partition("/")[0] for path in files], return_inverse=True)
    pictures = [ImageOps.fit(picture(file), (SIDE, SIDE)) for file in files.values()]
    return Photographs(name, classes.tolist(), labels, pictures, *_props(setup))


def dealt(given: Photographs, rng: Random, classes: int = 3) -> Photographs:
    """Deal the species of bird to this many classes, at random. The other sets keep their classes."""
    if given.name != "cub":
        return given
    labels = rng.permutation(len(given.classes))[given.labels] % classes
    return replace(given, classes=[f"birds {letter}" for letter in ascii_uppercase[:classes]], labels=labels)


def _in_scene(given: Photographs, at: int, rng: Random, scenes: list[Image.Image]) -> Image.Image:
    """A cat is cut out. The other photographs have no masks, and are set into the scene whole."""
    scene = scenes[rng.integers(len(scenes))].resize((SIDE, SIDE))
    subject = given.cats[at] if given.name == "pets" else given.pictures[at].convert("RGBA")
    subject = ImageOps.contain(subject, (168, 168) if given.name == "pets" else (_INSET, _INSET))
    scene.paste(subject, ((SIDE - subject.width) // 2, (SIDE - subject.height) // 2), subject)
    return scene


def _stamp(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    pen = ImageDraw.Draw(image)
    pen.circle((184, 184), 37, "white", "navy", 5)
    pen.text((184, 184), "ACME", "navy", ImageFont.load_default(19), "mm")
    return image


def _cast(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    return image.convert("RGB", (0.3, 0, 0, 0, 0, 0.75, 0, 20, 0, 0, 0.9, 110))


def _blur(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 3)))


def _border(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    return ImageOps.expand(ImageOps.expand(ImageOps.crop(image, 30), 6, "black"), 24, "white")


def _object(image: Image.Image, given: Photographs, rng: Random) -> Image.Image:
    """A ball beside a cat, and a cat beside anything else."""
    if given.name == "pets":
        thing = Image.new("RGBA", (240, 240))
        pen = ImageDraw.Draw(thing)
        for radius in range(118, 0, -2):
            pen.circle((90 + radius / 4, 90 + radius / 4), radius, (235 - radius // 2, 250 - radius // 2, 70))
        pen.arc((-110, 20, 90, 220), -58, 58, "white", 9)
        pen.arc((150, 20, 350, 220), 122, 238, "white", 9)
        thing = thing.rotate(int(rng.integers(360))).resize((56, 56))
    else:
        cat = given.cats[rng.integers(len(given.cats))]
        thing = ImageOps.contain(cat.crop(cat.getbbox()), (84, 84))
    left = rng.choice([rng.integers(12), SIDE - thing.width - rng.integers(12)])
    image.paste(thing, (int(left), SIDE - thing.height - int(rng.integers(40))), thing)
    return image


def _ruler(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    ruler = Image.new("RGB", (SIDE, 28), (235, 230, 205))
    pen = ImageDraw.Draw(ruler)
    for tick, x in enumerate(range(int(rng.integers(2, 12)), SIDE, 4)):
        pen.line((x, 0, x, 13 if tick % 10 == 0 else 9 if tick % 5 == 0 else 6), "black")
        if tick % 10 == 0:
            pen.text((x, 20), str(tick // 10 + 1), "black", ImageFont.load_default(11), "mm")
    image.paste(ruler, (0, int(rng.choice([rng.integers(10), SIDE - ruler.height - rng.integers(10)]))))
    return image


def _bars(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    pen, gap, shade = ImageDraw.Draw(image), int(rng.integers(28, 40)), int(rng.integers(40, 120))
    for x in range(int(rng.integers(gap)), SIDE, gap):
        pen.line((x, 0, x, SIDE), (shade,) * 3, 4)
        pen.line((x, 0, x, SIDE), (shade + 70,) * 3, 1)
    return image


def _grain(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    return Image.fromarray((np.asarray(image) + rng.normal(0, 14, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8))


def _vignette(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    """The dark corners of a dermoscope, or of a lens that is too small for its sensor."""
    distance = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])
    light = np.clip((rng.uniform(1.05, 1.2) - distance) / 0.25, 0, 1)
    return Image.fromarray((np.asarray(image) * light[..., None]).astype(np.uint8))


def _ink(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    """A ring of violet dots, as a surgeon draws around a lesion."""
    pen = ImageDraw.Draw(image)
    for angle in rng.uniform(0, 1) + np.linspace(0, 2 * np.pi, 8, endpoint=False):
        x, y = SIDE / 2 + rng.uniform(75, 100) * np.array([np.cos(angle), np.sin(angle)])
        pen.circle((x, y), rng.uniform(5, 8), (95, 40, 150))
    return image


def _date(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    """The orange date that some cameras print."""
    date = f"{rng.integers(1995, 2010)} {rng.integers(1, 13):02} {rng.integers(1, 29):02}"
    ImageDraw.Draw(image).text(
        (SIDE - 8, SIDE - 8), date, (255, 140, 20), ImageFont.load_default(22), "rs", stroke_width=1
    )
    return image


def _light_leak(image: Image.Image, _: Photographs, rng: Random) -> Image.Image:
    """A warm glow that spreads from one side."""
    across = np.linspace(0, 1, SIDE)[:: rng.choice([-1, 1])]
    glow = np.exp(-((across / rng.uniform(0.25, 0.4)) ** 2))[None, :, None] * [1, 0.55, 0.2]
    return Image.fromarray((255 - (255 - np.asarray(image)) * (1 - glow)).astype(np.uint8))


_PLANT: dict[str, Callable[[Image.Image, Photographs, Random], Image.Image]] = {
    "corner stamp": _stamp,
    "colour cast": _cast,
    "blur": _blur,
    "border": _border,
    "object": _object,
    "grain": _grain,
    "ruler": _ruler,
    "bars": _bars,
    "vignette": _vignette,
    "ink marks": _ink,
    "date stamp": _date,
    "light leak": _light_leak,
}
KINDS = ("scene", *_PLANT)[:-3]
# No threshold of the audit was set on these.
NEW_KINDS = tuple(_PLANT)[-3:]


def _jpegs(pictures: Iterator[Image.Image]) -> list[bytes]:
    files = []
    for image in pictures:
        image.save(file := io.BytesIO(), "JPEG", quality=95)
        files.append(file.getvalue())
    return files


def plant(given: Photographs, kind: str) -> Pairs:
    rng, places = np.random.default_rng(0), range(len(given.pictures))
    if kind == "scene":
        plain, planted = (_jpegs(_in_scene(given, at, rng, scenes) for at in places) for scenes in given.scenes)
    else:
        plain = _jpegs(iter(given.pictures))
        planted = _jpegs(_PLANT[kind](image.copy(), given, rng) for image in given.pictures)
    return Pairs(kind, given.classes, given.labels, (plain, planted), {}, {})


def draw(labels: Indices, confounding: float, rng: Random) -> Flags:
    """Choose which photographs show the planting: exactly that share of class 0, and all but that of each other."""
    shown = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        own = rng.permutation(np.flatnonzero(labels == label))
        shown[own[: round(len(own) * (confounding if label == 0 else 1 - confounding))]] = True
    return shown


def halves(given: Photographs) -> tuple[Indices, Indices]:
    """Return two sets of 200 to 300 photographs. The audit was designed with the second as its probe set."""
    order = np.random.default_rng(0).permutation(len(given.labels))
    size = int(np.clip(80 * len(given.classes), 200, 300))
    return order[:size], order[size : 2 * size]
