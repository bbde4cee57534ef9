"""The progress bar of `fit`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .history import History

type ProgressCallback = Callable[[float, float | None], None]  # of the completed epochs and the latest loss

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| epoch {n:,.0f}/{total:,} [{elapsed}<{remaining}{postfix}]"


@contextmanager
def open_progress_bar(
    progress: bool | None, epoch_count: int, history: History
) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a bar of `epoch_count` epochs, for the run that `history` records.

    If `progress` is None, the bar appears after one second, and only in a terminal or a notebook.
    """
    is_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    is_enabled = progress
    if progress is None:
        is_enabled = is_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not is_enabled:
        yield lambda completed_epochs, loss: None
        return
    from tqdm import tqdm

    stream = sys.stdout if is_notebook else sys.stderr  # a notebook styles stderr as an error
    with tqdm(total=epoch_count, delay=0 if progress else 1, bar_format=_BAR_FORMAT, file=stream) as bar:
        has_reported_reason = False

        def report_progress(completed_epochs: float, loss: float | None) -> None:
            nonlocal has_reported_reason
            if loss is not None:
                mode_suffix = "" if history.compiled else ", eager"
                bar.set_postfix_str(f"loss {loss:.4g}{mode_suffix}", refresh=False)
            is_displayed = bar.update(completed_epochs - bar.n)
            if is_displayed and not history.compiled and not has_reported_reason:
                bar.write(f"This fit runs eagerly: {history.reason}", file=stream)
                has_reported_reason = True

        yield report_progress
