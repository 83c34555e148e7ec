"""Statistics that know nothing of jobs: effects and their intervals, agreement, AUC and tests by betting."""
