"""Recognising Keras and TensorFlow models, which are not run, in order to say how to convert them to ONNX."""

from collections.abc import Collection

_TF2ONNX = "Convert it with `python -m tf2onnx.convert {} --output model.onnx`, and send model.onnx."
_KERAS = (
    "is a Keras model. Convert it with "
    '`keras.saving.load_model("model.{}").export("model.onnx", format="onnx")`, and send model.onnx.'
)
_HDF5 = _KERAS.format("h5") + " For Keras 2, use `python -m tf2onnx.convert --keras model.h5 --output model.onnx`."
_TFLITE = "is a TFLite model. " + _TF2ONNX.format("--tflite model.tflite")
# How a file's name ends in a zip. A `.keras` file is itself a zip that holds `model.weights.h5`.
_BY_ENDING = {
    "model.weights.h5": _KERAS.format("keras"),
    ".keras": _KERAS.format("keras"),
    "saved_model.pb": "is a TensorFlow SavedModel. " + _TF2ONNX.format("--saved-model FOLDER"),
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".tflite": _TFLITE,
}


def refusal_by_content(start: bytes) -> str | None:
    """Return why a file that starts with these bytes is refused, or None if it is of no such format."""
    if start.startswith(b"\x89HDF\r\n\x1a\n"):
        return _HDF5
    return _TFLITE if start[4:8] == b"TFL3" else None


def refusal_by_names(names: Collection[str]) -> str | None:
    """Return why a zip of files with these names is refused, or None if it holds no such model."""
    for ending, problem in _BY_ENDING.items():
        if any(name.endswith(ending) for name in names):
            return problem
    return None
