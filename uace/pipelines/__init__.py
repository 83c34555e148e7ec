"""The two kinds of job, explanation and attribution. Each is a sequence of stages."""
