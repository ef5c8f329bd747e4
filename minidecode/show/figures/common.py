"""What every figure is made with. This is the only file that imports matplotlib."""

from collections.abc import Sequence
from typing import Any

from minidecode.show.labels import Labels, Vocabulary

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure as Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('figures need matplotlib: pip install -e ".[plot]"') from error

BLUE, GREY, RED = "#14457f", "#c3cad4", "#b3261e"
MAX_LABELS = 60  # more tokens than this along an axis are too small to read


def new_figure(
    rows: int, columns: int, width: float, height: float, sharex: bool = True
) -> tuple[Figure, Any]:
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)  # or pyplot would keep it for ever, and a notebook would show it twice
    panels = figure.subplots(rows, columns, sharex=sharex, sharey=True, squeeze=False).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def token_names(model: Vocabulary, tokens: Sequence[int]) -> list[str]:
    return list(map(Labels(model).token, tokens))
