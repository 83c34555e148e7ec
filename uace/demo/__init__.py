"""The demo's scenes, its shortcut classifier and its toy encoder."""
