"""One table of annotations, in every form that is read."""

import io
import json

import pandas

NAMES = ["wing", "Fur", "café"]
IMAGES = [f"probe/{name}.jpg" for name in "abcdef"]
FRAME = pandas.DataFrame(
    [[1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1]], pandas.Index(IMAGES, name="image"), NAMES
)
LONG = FRAME.reset_index().melt("image", var_name="concept")
PRESENT = LONG[LONG["value"] == 1]


def workbook(frames):
    with pandas.ExcelWriter(file := io.BytesIO()) as writer:
        for name, frame in frames.items():
            frame.to_excel(writer, sheet_name=name)
    return file.getvalue()


def _coco(is_panoptic):
    objects = [
        (IMAGES.index(row.image), {"category_id": 90 - NAMES.index(row.concept)}) for row in PRESENT.itertuples()
    ]
    return {
        "images": [{"id": str(at), "file_name": name} for at, name in enumerate(IMAGES)],
        "categories": [{"id": 90 - at, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [{"image_id": at} | ({"segments_info": [o]} if is_panoptic else o) for at, o in objects * 2],
    }


def _task(image):
    boxes = [{"type": "rectanglelabels", "value": {"rectanglelabels": [n]}} for n in NAMES if FRAME.loc[image, n]]
    return {"data": {"image": f"/data/upload/3/0a1b2c3d-{image[6:]}"}, "annotations": [{"result": boxes}]}


_TEXTS = {
    "coco": json.dumps(_coco(False), indent=1),
    "panoptic": json.dumps(_coco(True)),
    "label studio": json.dumps([_task(image) for image in IMAGES]),
    "records": FRAME.astype(bool).reset_index().to_json(orient="records", lines=True),
    "celeba": "6\r\n" + (2 * FRAME - 1).rename_axis(None).to_string().replace("\n", "\r\n"),
    "signs in CSV": (2 * FRAME - 1).rename_axis("image_id").to_csv(),
    "long": LONG.to_csv(index=False, sep=";"),
    "presence": PRESENT[["concept", "image"]].to_csv(index=False),
}
FORMS = {name: text.encode() for name, text in _TEXTS.items()} | {"xlsx": workbook({"data": FRAME.astype(bool)})}
