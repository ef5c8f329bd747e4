"""Show how far a run has got."""

from typing import Any

from minidecode.generation.run import Run


def progress_bar(run: Run, title: str | None = None) -> Any:
    """A bar on standard error, if that is a terminal. It ends early if the sequences do."""
    from tqdm import tqdm

    bar = tqdm(desc=title, total=run.max_prefixes, unit="token", leave=False, disable=None)
    run.watchers.append(lambda job, record: bar.update(len(record.parents)))
    return bar
