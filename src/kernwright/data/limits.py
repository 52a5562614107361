"""The largest inputs that are accepted. Each is far above real use; docs/input.md lists them."""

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


def unpacked_limit(packed_bytes: int) -> int:
    """The most bytes that a compressed file of this size may unpack to."""
    return min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed_bytes))
