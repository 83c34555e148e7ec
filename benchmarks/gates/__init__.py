"""Do rules and comparisons give the right verdict?"""
