"""DICOM and Parquet files, written by pydicom and by Hugging Face's datasets."""

import io

import datasets
import pydicom


def dicom(stored, interpretation="MONOCHROME2", palette=None, palette_bits=16, **tags):
    scan, file = pydicom.Dataset(), io.BytesIO()
    scan.PatientName, scan.SOPClassUID = "Secret^Name", pydicom.uid.CTImageStorage
    scan.set_pixel_data(stored, interpretation, 8 * stored.itemsize)
    scan.update(tags)
    for colour, entries in zip(("Red", "Green", "Blue"), [] if palette is None else palette.T, strict=False):
        scan.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [len(entries), 0, palette_bits])
        scan.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    scan.save_as(file, enforce_file_format=True)
    return file.getvalue()


def parquet(files, table, label_names, **value_names):
    """`table` has `file_name`, `label` and any other columns. Those in `value_names` are `ClassLabel`s too."""
    columns = table.drop(columns="file_name").to_dict("list")
    columns["image"] = [{"bytes": files[name], "path": name} for name in table["file_name"]]
    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=label_names)}
    kinds |= {column: datasets.ClassLabel(names=names) for column, names in value_names.items()}
    features = datasets.Features({name: kinds.get(name, datasets.Value("bool")) for name in columns})
    datasets.Dataset.from_dict(columns, features).to_parquet(file := io.BytesIO())
    return file.getvalue()
