"""Showing how far a run has come: a bar in a terminal or a notebook, and a few lines in a log."""

import sys
import time

from tqdm.auto import tqdm

_LOG_SECONDS = 30.0
# With progress_bar="auto", a fit that ends sooner than this shows nothing.
_QUIET_SECONDS = 3.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class Progress:
    """A share of the work that never goes back, though the work's length is only an estimate."""

    def __init__(self, shown: bool | str) -> None:
        is_live = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._bar = tqdm(
            desc="compiling",
            total=1000,
            bar_format=_FORMAT,
            disable=not (shown and is_live),
            delay=_QUIET_SECONDS if shown == "auto" else 0.0,
            miniters=0,
        )
        self._is_logged = bool(shown) and shown != "auto" and not is_live
        self._began, self._logged = time.monotonic(), -_LOG_SECONDS
        self._share, self._span, self._status = 0.0, (0.0, 1.0), ""
        self._end, self._name = 1.0, ""

    def begin_run(self, number: int, count: int) -> None:
        """Give one of `count` runs, counted from 1, its equal part of the bar."""
        self._share, self._end = max(self._share, (number - 1) / count), number / count
        self._name = f"member {number} of {count}, " * (count > 1)

    def begin_stage(self, part: float, status: str) -> None:
        """Let the next stage fill `part` of what is left of the run's part of the bar."""
        self._span, self._status = (self._share, (self._end - self._share) * part), status

    def show(self, stage: str, done: float) -> None:
        """Report the share of the current stage that is `done`."""
        stage = self._name + stage
        self._share = max(self._share, self._span[0] + self._span[1] * done)
        self._bar.set_description_str(stage, refresh=False)
        self._bar.set_postfix_str(self._status, refresh=False)
        self._bar.update(int(1000 * self._share) - self._bar.n)
        elapsed = time.monotonic() - self._began
        if self._is_logged and (elapsed - self._logged > _LOG_SECONDS or self._share == 1):
            self._logged = elapsed
            status = self._status and f", {self._status}"
            print(f"{stage}: {self._share:.0%} after {elapsed:.0f} s{status}", file=sys.stderr)

    def finish(self, outcome: str) -> None:
        """Fill the bar."""
        self._share, self._span, self._status, self._name = 1.0, (1.0, 0.0), "", ""
        self.show(outcome, 1.0)

    def close(self) -> None:
        """Release the line."""
        self._bar.close()
