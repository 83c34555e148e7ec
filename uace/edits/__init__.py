"""Edits: changing one thing in each probe image, and running the classifier on the result.

Most edits work on the view, which is the image as the model sees it after resizing and cropping. `editor.py` has the
interface of an edit, and says how to add one. `edit_pass.py` runs the edits.
"""
