"""Support `python -m simkit.cli`, for when the `simkit` script is not on PATH."""

from simkit.cli import main

if __name__ == "__main__":
    main()
