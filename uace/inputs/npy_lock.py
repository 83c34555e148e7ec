"""The lock to hold while NumPy reads a .npy header in the API.

NumPy parses headers with `ast`, which in Python 3.11 can raise SystemError when two threads use it at once.
"""

import threading

NPY_LOCK = threading.Lock()
