"""A refusal, made before allocating, in place of the operating system's kill."""

_ALWAYS_FITS = 1 << 28


def require_memory(size: int, subject: str, remedy: str = "") -> None:
    if size <= _ALWAYS_FITS:
        return
    import psutil

    if size > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"{subject} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {remedy}".strip()
        )
