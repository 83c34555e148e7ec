"""From finished jobs to decisions: gates and comparisons."""
