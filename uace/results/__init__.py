"""A finished job: what it holds, and how gates, comparisons and reports read it."""
