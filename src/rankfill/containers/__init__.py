"""Users' containers: checked and opened on the way in, and rebuilt on the way out."""

from rankfill.containers.arrays import Labels, Opened, open_data, open_mask

__all__ = ["Labels", "Opened", "open_data", "open_mask"]
