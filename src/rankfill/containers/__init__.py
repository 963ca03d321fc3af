"""Users' containers: checked and opened on the way in, and rebuilt on the way out."""

from rankfill.containers.arrays import Opened, open_data

__all__ = ["Opened", "open_data"]
