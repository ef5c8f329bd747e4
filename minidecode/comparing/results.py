"""What a comparison found, as a table to read and as a CSV file of every output."""

import csv
import io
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
COLUMN_WIDTH = 13


@dataclass(frozen=True)
class Result:
    """How one method did."""

    method: str
    outputs: list[list[Completion]] = field(repr=False)  # a list for each prompt
    measures: Mapping[str, Estimate]  # by the names in COLUMNS
    seconds: float  # to decode them all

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
        if self.references and self.bleu_tokenizer == BLEU_TOKENIZER:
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
        for index, outputs in enumerate(result.outputs):
            for number, output in enumerate(outputs, 1):
                yield {
                    "method": result.method,
                    "prompt_number": index + 1,
                    "output_number": number,
                    "prompt": self.prompts[index],
                    **self._reference_cells(index),
                    "output": output.text,
                    "logprob": output.logprob,
                    "length": len(output.tokens),
                    "repetition": repetition(output.tokens),
                    "finish_reason": output.finish_reason,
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
    return _line("method", [COLUMNS[name][0] for name in result.measures], "seconds", methods)


def row(result: Result, methods: Collection[str]) -> str:
    """One line of the table. It needs only the other methods' names, so it can be shown at once."""
    cells = []
    for name, (value, margin) in result.measures.items():
        style = COLUMNS[name][1]
        cells.append(f"{value:{style}}" + ("" if margin is None else f" ±{margin:{style}}"))
    return _line(result.method, cells, f"{result.seconds:.2f}", methods)


def _line(first: str, cells: Sequence[str], last: str, methods: Collection[str]) -> str:
    width = max(len(printable(name)) for name in ["method", *methods])
    middle = " ".join(cell.rjust(COLUMN_WIDTH) for cell in cells)
    return f"{printable(first):{width}}  {middle} {last:>8}"
