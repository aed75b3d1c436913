"""Runs the command line as `python -m gpupkt`."""

from gpupkt._cli import main

if __name__ == "__main__":
    main()
