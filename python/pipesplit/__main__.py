"""The `pipesplit` command of a Python environment."""

import os
import signal
import sys

from ._library import native_file


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(native_file("bin", "pipesplit"), ["pipesplit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
