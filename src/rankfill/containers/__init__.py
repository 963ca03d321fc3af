"""Users' containers: checked and opened on the way in, and rebuilt on the way out."""

from rankfill.containers.arrays import Opened, open_data, open_mask

__all__ = ["Opened", "open_data", "open_mask"]
