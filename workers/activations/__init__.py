"""Running the classifier and the CLIP encoder over the probe set."""
