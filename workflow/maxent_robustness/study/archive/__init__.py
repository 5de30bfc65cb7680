"""Pack, verify, restore and redraw the archives of finished studies."""
