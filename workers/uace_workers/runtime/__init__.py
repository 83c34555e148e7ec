"""The life of a worker: taking a job, running it in a process of its own, and recording how it ended."""
