"""Gates: judging a finished job by rules, to give a verdict of pass, fail or inconclusive."""
