"""`python -m kernwright` runs the command line."""

from kernwright.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
