"""Are copies found, and do the intervals allow for images that are not independent?"""
