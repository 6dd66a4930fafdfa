"""Showing what a long estimate is doing."""

import math
import sys
import time

_SECONDS_BETWEEN_LINES = 10
_LINE_START = "\r"
_ERASE_REST = "\x1b[K"


class ProgressLine:
    """On a terminal, one line that changes; elsewhere, a line every ten seconds.

    Args:
        verbose: 0 is silent, 1 prints to standard output, and `"auto"` to standard error.
    """

    def __init__(self, verbose: int | str) -> None:
        self._silent = not verbose
        self._stream = sys.stderr if verbose == "auto" else sys.stdout
        self._on_terminal = self._stream.isatty()
        self._began = time.monotonic()
        self._last_line_at = -math.inf

    def show(self, text: str) -> None:
        seconds = time.monotonic() - self._began
        line = f"{seconds:4.0f} s  {text}"
        if self._on_terminal:
            self._write(_LINE_START + line + _ERASE_REST)
        elif seconds - self._last_line_at >= _SECONDS_BETWEEN_LINES:
            self._last_line_at = seconds
            self._write(line + "\n")

    def close(self) -> None:
        if self._on_terminal:
            self._write(_LINE_START + _ERASE_REST)

    def _write(self, text: str) -> None:
        if not self._silent:
            print(text, end="", file=self._stream, flush=True)
