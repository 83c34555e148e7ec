"""Vision-language encoders: where their files are, how each format is run, and which are refused."""
