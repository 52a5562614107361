"""The largest inputs that are accepted. Each is far above real use; docs/input.md lists them."""

MAX_COLUMNS = 20_000
MAX_CLASSES = 2_000
MAX_CELL_BYTES = 1_000_000
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_SHEET_CELLS = 200_000_000
