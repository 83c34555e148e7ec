"""Ten times the images in an archive."""

import statistics
import zipfile
from pathlib import Path

from benchmarks.nightly import OPTIONS, random_encoder, resnet
from benchmarks.rig import hardware, production, time_and_memory, time_job
from benchmarks.shared import Setup, scratch, table


def photographs(setup: Setup, folder: Path, count: int) -> Path:
    """COCO's photographs, each further round cropped by a pixel so that none is a duplicate."""
    pictures = list(setup.pictures("coco/images.zip").values())
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for at in range(count):
            picture = pictures[at % len(pictures)]
            with archive.open(f"{at:05}.jpg", "w") as member:
                picture.crop((at // len(pictures), 0, *picture.size)).save(member, "JPEG", quality=90)
    return folder / "images.zip"


def run(setup: Setup) -> str:
    rows = []
    with scratch() as name:
        encoder = random_encoder(Path(name) / "encoder")
        for count in (100, 1000):
            dataset, jobs = photographs(setup, Path(name), count), []
            files = {"model": resnet(), "dataset": dataset, "concepts": setup.data / "coco/concepts.txt"}
            for _ in range(setup.runs):
                with production(encoders={"timed": str(encoder)}) as stack:
                    jobs.append(time_job(stack, OPTIONS, **files))
            in_images = statistics.median(job.stages["images"] for job in jobs)
            rows.append([f"{count:,}", *time_and_memory(jobs), in_images])
    return f"{hardware(setup.runs)}\n" + table(["Images", "Seconds", "Peak GB", "Seconds in the `images` stage"], rows)
