"""A job while it runs: its inputs, its progress, and the loops over images (passes) that workers can share."""
