"""Users' containers: checked and opened on the way in, and rebuilt on the way out."""

from rankfill.containers.arrays import Labels, Opened, broadcasting, open_data, open_mask, open_new

__all__ = ["Labels", "Opened", "broadcasting", "open_data", "open_mask", "open_new"]
