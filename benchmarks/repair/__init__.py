"""Does a repaired model do better on unseen images?"""
