"""The largest inputs that are accepted. Each is far above real use; docs/input.md lists them."""

from kernwright.errors import InputError

MAX_COLUMNS = 20_000
MAX_SPARSE_COLUMNS = 2**31 - 1
MAX_CLASSES = 2_000
MAX_CELL_BYTES = 100_000
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_SHEET_CELLS = 100_000_000
ALWAYS_READ_CELLS = 10_000_000  # The cells that the sheets of even a small workbook may span.
# Tables shrink about tenfold. Past this ratio a file is refused without unpacking gigabytes first.
MAX_PACKING_RATIO = 200
ALWAYS_UNPACKED_BYTES = 100_000_000


def check_width(width: int) -> None:
    """Refuse a table with too many columns."""
    if width > MAX_COLUMNS:
        raise InputError(f"The table has {width:,} columns; the limit is {MAX_COLUMNS:,}.")


def check_unpacked_size(unpacked: int, packed: int) -> None:
    """Refuse a compressed file that would fill the memory."""
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed))
    if unpacked > limit:
        raise InputError(
            f"It unpacks to more than {limit // 10**6:,} MB, the limit for a compressed file of its size. "
            "If it really is a table, unpack it or save it as CSV first."
        )
