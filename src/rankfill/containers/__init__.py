"""Users' containers: checked and opened on the way in, and rebuilt on the way out."""

from rankfill.containers.opened import Labels, Opened, name_cell
from rankfill.containers.opening import broadcasting, open_data, open_mask, open_new, open_pattern
from rankfill.containers.stored import describe, rebuild

__all__ = [
    "Labels",
    "Opened",
    "broadcasting",
    "describe",
    "name_cell",
    "open_data",
    "open_mask",
    "open_new",
    "open_pattern",
    "rebuild",
]
