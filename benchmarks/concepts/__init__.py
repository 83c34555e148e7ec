"""Do importances, drivers and effects name the right concepts?"""
