"""Does reliance tell an honest model from one that uses a shortcut?"""
