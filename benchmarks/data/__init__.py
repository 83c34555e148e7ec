"""The photographs, planted shortcuts and networks that several studies share."""
