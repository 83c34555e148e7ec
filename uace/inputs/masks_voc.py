"""Boxes from Pascal VOC's XML, one file for each image."""

from xml.etree import ElementTree

from uace.inputs.masks_shapes import Outlines, Shape, box, coordinates, invalid_masks, stated_size


class _WithoutEntities(ElementTree.TreeBuilder):
    """An XML builder that refuses a DOCTYPE, which is the only place where entities can be declared."""

    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE, which VOC files do not")


def read_voc(name: str, content: bytes) -> Outlines:
    """Read one file. It is matched by its own name, since the `filename` inside is stale if images were renamed."""
    try:
        root = ElementTree.fromstring(content.lstrip(), ElementTree.XMLParser(target=_WithoutEntities()))
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = stated_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
        return Outlines(name, [_box(element) for element in root.findall("object")], size)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise invalid_masks(f"{name!r} is not VOC XML: {error}. Repair it, or export it again.") from error


def _box(element: ElementTree.Element) -> Shape:
    edges = [element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
    if not all(edges):
        raise ValueError("an object has no <bndbox> with xmin, ymin, xmax and ymax")
    left, top, right, bottom = coordinates(edges)
    # VOC counts pixels from 1, and includes both ends.
    return box((element.findtext("name", "").strip(),), left - 1, top - 1, right, bottom)
