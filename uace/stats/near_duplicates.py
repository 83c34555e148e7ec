"""Finding near-duplicates: images that were saved again, resized, mirrored, rotated or slightly cropped.

Distinct X-rays can look more alike than a photograph and its cropped copy, so no threshold on a similarity tells them
apart. A coarse descriptor therefore only proposes pairs. Each pair is then aligned, and counts as copies if its fine
detail agrees nearly everywhere. Only pixels are used, so the answer is the same for every model and encoder.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter

from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices, blocks

# Increase it with any change that could move an image to another cluster.
VERSION = 1
SIDE = 64
COLOUR_SIDE = 8
Pixels = NDArray[np.uint8]
Singles = NDArray[np.float32]

# Coordinates in an image run from −1 to 1. A descriptor is of a square window, given by its centre and half its side.
_KEY_WINDOW = (0.0, 0.0, 0.8)
_QUERY_WINDOWS = [(y, x, size) for size in (0.8, 0.72, 0.64) for y, x in product((0.0, -0.1, 0.1), repeat=2)]
_FREQUENCIES = 8
_LEAST_SIMILARITY = 0.65
_CANDIDATES = 2
_KEYS_A_CELL = 8000
_CELLS_A_KEY = 3

_TILE = 8
_FINE = 0.8
# In levels of 255. Saving a flat area as JPEG leaves this much ripple.
_FLAT = 1.0
_LEAST_CORRELATION = 0.8
_LEAST_AGREEMENT = 0.8
# A photograph has about 150 spots. A digit or a plain shape has 20 to 50, and many others can be aligned with it.
_LEAST_SPOTS = 60
# In standard deviations of the image.
_LARGEST_GAP = 0.6
# In levels of 255: how far an image may be from another that it matches with no alignment.
_SAME_COLOUR = 6
_SAME_GREY = 16

_AXIS = (np.arange(SIDE) + 0.5) * 2 / SIDE - 1
_GRID = np.stack([*np.meshgrid(_AXIS, _AXIS, indexing="ij"), np.ones((SIDE, SIDE))]).reshape(3, -1)
_TURNS = 8


@dataclass(frozen=True)
class _Candidate:
    """A guess that a window of image `row` shows the middle of image `other`, rotated or mirrored by `turn`."""

    row: int
    other: int
    window: int
    turn: int


def near_duplicates(grey: Pixels, colours: Pixels) -> Clusters:
    """Group N images, given each in grey, (N, 64, 64), and in colour, (N, 8, 8, 3).

    Each image is checked against its likeliest matches outside its own cluster. An image whose cluster grows is
    checked again, so a hundred copies, or a video's frames, end up in one cluster.
    """
    index = _Index(grey)
    clusters = Clusters.single(len(grey))
    rows = np.arange(len(grey))
    rejected = set[frozenset[int]]()
    while len(rows):
        confirmed = []
        for found in index.candidates(rows, clusters):
            pair = [found.row, found.other]
            if frozenset(pair) in rejected:
                continue
            rejected.add(frozenset(pair))
            if _are_copies(grey[pair], colours[pair], found):
                confirmed.append(pair)
        pairs = np.array(confirmed, np.intp).reshape(-1, 2)
        clusters = clusters.joined(pairs[:, 0], pairs[:, 1])
        rows = np.unique(pairs)
    return clusters


def _turned(pictures: NDArray[np.generic], turn: int, axes: tuple[int, int] = (0, 1)) -> NDArray[np.generic]:
    """Rotate by `turn` × 90°, for `turn` from 0 to 7. From 4 up, mirror the pictures first."""
    return np.rot90(np.flip(pictures, axes[1]) if turn >= 4 else pictures, turn % 4, axes)


def _cosines(centre: float, size: float) -> Singles:
    """Return the matrix, (frequencies, 64), that takes the cosine transform of a stretch of a row or a column."""
    along = (_AXIS - centre + size) / (2 * size)
    inside = np.clip((size - np.abs(_AXIS - centre)) * SIDE / 2 + 0.5, 0, 1)
    waves = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * along) * inside
    waves[1:] -= waves[1:].sum(axis=1, keepdims=True) * inside / inside.sum()
    return waves.astype(np.float32)


def _descriptors(grey: NDArray[np.generic], window: tuple[float, float, float]) -> Singles:
    """Return the lowest frequencies of a window of each image, (N, 63), whitened for a photograph's 1/f spectrum."""
    y, x, size = window
    frequencies = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES), np.float32))
    spectrum = _cosines(y, size) @ grey.astype(np.float32) @ _cosines(x, size).T * frequencies
    return _unit(spectrum.reshape(len(grey), -1)[:, 1:])


def _unit(rows: Singles) -> Singles:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-6)


class _Index:
    """Finds each image's likeliest copies, by an approximate search that takes linear time.

    The keys describe each image's middle in each of its eight rotations and mirrorings. They are sorted into cells
    around randomly chosen keys (an inverted-file index), and a query looks only in its own cell.
    """

    def __init__(self, grey: Pixels) -> None:
        self._grey = grey
        keys = np.empty((len(grey), _TURNS, _FREQUENCIES**2 - 1), np.float32)
        for rows, turn in product(blocks(len(grey)), range(_TURNS)):
            keys[rows, turn] = _descriptors(_turned(grey[rows], turn, (1, 2)), _KEY_WINDOW)
        # What all images share, such as the outline of a chest, says nothing about which are copies.
        self._usual = keys.mean(axis=(0, 1))
        self._keys = _unit(keys.reshape(len(grey) * _TURNS, -1) - self._usual)
        cells = max(1, len(self._keys) * _CELLS_A_KEY // _KEYS_A_CELL)
        self._centres = self._keys[np.random.default_rng(0).choice(len(self._keys), cells, replace=False)]
        homes = self._nearest_cells(self._keys, _CELLS_A_KEY)
        self._cells = [np.flatnonzero((homes == cell).any(axis=1)) for cell in range(cells)]

    def _nearest_cells(self, descriptors: Singles, count: int) -> Indices:
        distances = (-descriptors[rows] @ self._centres.T for rows in blocks(len(descriptors)))
        return np.vstack([np.argsort(some, axis=1)[:, :count] for some in distances])

    def candidates(self, rows: Indices, clusters: Clusters) -> list[_Candidate]:
        """Return the few likeliest matches of each of these images, outside its cluster."""
        return [found for some in blocks(len(rows)) for found in self._candidates(rows[some], clusters)]

    def _candidates(self, rows: Indices, clusters: Clusters) -> list[_Candidate]:
        windows = len(_QUERY_WINDOWS)
        described = np.stack([_descriptors(self._grey[rows], window) for window in _QUERY_WINDOWS], axis=1)
        queries = _unit(described.reshape(len(rows) * windows, -1) - self._usual)
        cells = self._nearest_cells(queries, 1)[:, 0]
        own = np.repeat(clusters.numbers[rows], windows)
        similarity = np.full(len(queries), -1.0)
        best = np.zeros(len(queries), np.intp)
        for cell in np.unique(cells):
            keys = self._cells[cell]
            asking = np.flatnonzero(cells == cell)
            for some in (asking[part] for part in blocks(len(asking) if len(keys) else 0, 512)):
                found = queries[some] @ self._keys[keys].T
                found[own[some, None] == clusters.numbers[keys // _TURNS]] = -1
                similarity[some] = found.max(axis=1)
                best[some] = keys[found.argmax(axis=1)]

        candidates = []
        for row, scores, keys in zip(rows, similarity.reshape(-1, windows), best.reshape(-1, windows), strict=True):
            by_image: dict[int, _Candidate] = {}
            for window in np.argsort(-scores, kind="stable")[: np.sum(scores > _LEAST_SIMILARITY)]:
                other, turn = divmod(int(keys[window]), _TURNS)
                by_image.setdefault(other, _Candidate(int(row), other, int(window), turn))
            candidates += list(by_image.values())[:_CANDIDATES]
        return candidates


def _are_copies(grey: Pixels, colours: Pixels, guess: _Candidate) -> bool:
    """Return whether two images are copies, given both in grey, (2, 64, 64), and in colour, (2, 8, 8, 3)."""
    one = grey[0].astype(float)
    other = _turned(grey[1], guess.turn).astype(float)
    colour_gap = np.abs(colours[0].astype(float) - _turned(colours[1], guess.turn).astype(float)).max()
    if colour_gap <= _SAME_COLOUR and np.abs(one - other).max() <= min(_SAME_GREY, _LARGEST_GAP * one.std()):
        return True
    if _spots(other) < _LEAST_SPOTS:
        return False
    y, x, size = _QUERY_WINDOWS[guess.window]
    scale = size / _KEY_WINDOW[2]
    warp = _aligned(one, other, np.array([[scale, 0, y], [0, scale, x], [0, 0, 1]]))
    places = (warp @ _GRID)[:2]
    return _details_agree(one, other, places) and _differ_nowhere(one, other, places)


def _detail(picture: Floats, blur: float) -> Floats:
    return gaussian_filter(picture, blur) - gaussian_filter(picture, 2.5 * blur)


def _spots(picture: Floats) -> int:
    """Count the small light and dark spots: the pixels that stand out from all eight neighbours."""
    detail = _detail(picture, _FINE)
    neighbours = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    return sum(
        int(np.sum((side > _FLAT) & (side > maximum_filter(side, footprint=neighbours) + 0.01)))
        for side in (detail, -detail)
    )


def _warped(picture: Floats, places: Floats) -> Floats:
    """Interpolate the picture at (2, P) coordinates from −1 to 1. The value is NaN beyond its edge or just inside."""
    values = map_coordinates(picture, (places + 1) * SIDE / 2 - 0.5, order=1)
    return np.where(np.abs(places).max(axis=0) < 0.95, values, np.nan)


def _aligned(one: Floats, other: Floats, warp: Floats) -> Floats:
    """Refine an affine map, (3, 3), from places in `other` to places in `one`, by Lucas and Kanade's method."""
    sparse = np.arange(SIDE**2).reshape(SIDE, SIDE)[3:-3:2, 3:-3:2].ravel()
    grid = _GRID[:, sparse]
    for blur in (2.0, 1.0):
        moving = _detail(one, blur)
        fixed = _detail(other, blur)
        gradients = np.reshape(np.gradient(fixed, _AXIS[1] - _AXIS[0]), (2, 1, -1))[..., sparse]
        # The last row lets the contrast differ.
        design = np.vstack([(gradients * grid).reshape(6, -1), fixed.ravel()[sparse]])
        for _ in range(4):
            seen = _warped(moving, (warp @ grid)[:2])
            known = design[:, ~np.isnan(seen)]
            *step, contrast = np.linalg.lstsq(known @ known.T, known @ seen[~np.isnan(seen)])[0]
            if contrast < 0.2:
                return warp
            warp = warp @ (np.eye(3) - np.vstack([np.reshape(step, (2, 3)) / contrast, np.zeros(3)]))
    return warp


def _details_agree(one: Floats, other: Floats, places: Floats) -> bool:
    """Return whether the aligned images overlap well, and have the same fine detail in most tiles that have any."""

    def tiles(values: Floats) -> Floats:
        return values.reshape(-1, _TILE, SIDE // _TILE, _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)

    first = tiles(_warped(_detail(one, _FINE), places))
    second = tiles(_detail(other, _FINE))
    known = ~np.isnan(first)
    shown = known.mean(axis=1) >= 0.5
    first = np.where(known, first, 0)[shown]
    second = np.where(known, second, 0)[shown]
    energy = np.sum(first**2, axis=1)
    other_energy = np.sum(second**2, axis=1)
    textured = np.maximum(energy, other_energy) > _FLAT**2 * known[shown].sum(axis=1)
    agree = np.sum(first * second, axis=1) > _LEAST_CORRELATION * np.sqrt(energy * other_energy)
    return bool(shown.mean() >= 0.5 and np.sum(agree & textured) > _LEAST_AGREEMENT * textured.sum())


def _differ_nowhere(one: Floats, other: Floats, places: Floats) -> bool:
    """Return whether the aligned images differ only in brightness and contrast.

    Two objects in front of the same backdrop agree in most tiles, but differ here.
    """
    first = _warped(gaussian_filter(one, 1.2), places)
    second = gaussian_filter(other, 1.2).ravel()
    known = ~np.isnan(first) & (np.abs(_GRID[:2]).max(axis=0) < 0.92)
    design = np.column_stack([second[known], np.ones(known.sum())])
    gaps = first[known] - design @ np.linalg.lstsq(design, first[known])[0]
    return bool(np.abs(gaps).max() < _LARGEST_GAP * first[known].std())
