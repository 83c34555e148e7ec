"""How accurate are the Shapley values and the tests by betting?"""
