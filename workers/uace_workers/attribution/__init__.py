"""Which regions of an image a prediction rests on."""
