"""What a comparison found, as a table to read and as a CSV file of every output."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from minidecode import saving
from minidecode.comparing.intervals import Estimate
from minidecode.comparing.measures import BLEU_TOKENIZER, References, repetition
from minidecode.decoders.hypothesis import Completion
from minidecode.escaping import as_cell, printable

# Each measure's heading, and the format of its numbers.
COLUMNS = {
    "logprob_per_token": ("logprob/token", ".2f"),
    "repetition": ("repeats", ".1%"),
    "distinct_1": ("distinct-1", ".3f"),
    "distinct_2": ("distinct-2", ".3f"),
    "length": ("length", ".1f"),
    "bleu": ("BLEU", ".1f"),
    "chrf": ("chrF", ".1f"),
}
OWN_STYLE = ".3f"  # for a measure of the user's own
COLUMN_WIDTH = 13
OTHER_FIELDS = re.compile(  # of a JSON object, and of a CSV row
    r"method|margins|seconds|(prompt|output)(s|_number)?|reference(_\d+)?|logprob|finish_reason"
)


def is_taken(name: str) -> bool:
    """Whether a new measure of this name would overwrite something in the results."""
    return name in COLUMNS or bool(OTHER_FIELDS.fullmatch(name))


@dataclass(frozen=True)
class Result:
    """How one method did."""

    method: str
    outputs: list[list[Completion]] = field(repr=False)  # a list for each prompt
    measures: Mapping[str, Estimate]  # by the names in COLUMNS, and then the user's own
    seconds: float  # to decode them all
    # The user's own measures of each output, by name, and then laid out as `outputs` is.
    own_values: Mapping[str, list[list[float]]] = field(default_factory=dict, repr=False)

    @property
    def count(self) -> int:
        return sum(map(len, self.outputs))


@dataclass(frozen=True, repr=False)
class Comparison:
    prompts: Sequence[str]
    references: References  # empty if none were given
    results: Mapping[str, Result]  # by the method's name
    bleu_tokenizer: str = BLEU_TOKENIZER

    def __repr__(self) -> str:
        results = list(self.results.values())
        rows = [row(result, self.results) for result in results]
        return "\n".join([heading(results[0], self.results), *rows, "", *self.notes()])

    def notes(self) -> Iterator[str]:
        """What a reader of the table needs to know."""
        if len(self.prompts) == 1:
            yield "One prompt gives no intervals."
        else:
            yield f"± is a 95% interval over the {len(self.prompts):,} prompts."
        if len({result.count for result in self.results.values()}) > 1:
            yield "Some methods gave more outputs than others, which lowers their distinct-n."
        has_bleu = any("bleu" in result.measures for result in self.results.values())
        if self.references and not has_bleu:
            yield 'BLEU and chrF are left out, since they need sacrebleu: pip install -e ".[bleu]"'
        if has_bleu and self.bleu_tokenizer == BLEU_TOKENIZER:
            yield "BLEU splits words at spaces: for Chinese or Japanese, name a BLEU tokenizer."

    def save_csv(self, path: str | Path) -> None:
        """Write a row for each output."""
        rows = [each for result in self.results.values() for each in self._csv_rows(result)]
        text = io.StringIO()
        table = csv.DictWriter(text, max(rows, key=len))  # the row with the most references
        table.writeheader()
        for cells in rows:
            table.writerow({k: as_cell(v) if isinstance(v, str) else v for k, v in cells.items()})
        saving.write(path, text.getvalue().encode("utf-8-sig"))  # Excel needs the "-sig"

    def _csv_rows(self, result: Result) -> Iterator[dict[str, object]]:
        own_values = result.own_values.items()
        for index, outputs in enumerate(result.outputs):
            for number, output in enumerate(outputs):
                yield {
                    "method": result.method,
                    "prompt_number": index + 1,
                    "output_number": number + 1,
                    "prompt": self.prompts[index],
                    **self._reference_cells(index),
                    "output": output.text,
                    "logprob": output.logprob,
                    "length": len(output.tokens),
                    "repetition": repetition(output.tokens),
                    "finish_reason": output.finish_reason,
                    **{as_cell(name): all_values[index][number] for name, all_values in own_values},
                }

    def _reference_cells(self, index: int) -> dict[str, str]:
        """One prompt's columns reference, reference_2 and so on."""
        if not self.references:
            return {}
        cells = {"reference": self.references[index][0]}
        for number, text in enumerate(self.references[index][1:], 2):
            cells[f"reference_{number}"] = text
        return cells


def heading(result: Result, methods: Collection[str]) -> str:
    titles = [_column(name)[0] for name in result.measures]
    return _line("method", titles, "seconds", methods)


def row(result: Result, methods: Collection[str]) -> str:
    """One line of the table. It needs only the other methods' names, so it can be shown at once."""
    cells = []
    for name, estimate in result.measures.items():
        title, style = _column(name)
        cells.append(estimate.text(style).rjust(len(title)))
    return _line(result.method, cells, f"{result.seconds:.2f}", methods)


def _column(name: str) -> tuple[str, str]:
    return COLUMNS.get(name, (printable(name), OWN_STYLE))


def _line(first: str, cells: Sequence[str], last: str, methods: Collection[str]) -> str:
    width = max(len(printable(name)) for name in ["method", *methods])
    middle = " ".join(cell.rjust(COLUMN_WIDTH) for cell in cells)
    return f"{printable(first):{width}}  {middle} {last:>8}"
