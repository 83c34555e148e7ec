"""Does an audit find a shortcut that nobody named?"""
