"""minidecode audit"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from minidecode.cli.files import check_outputs, file_option
from minidecode.cli.options import model_options, setting_options, token_progress
from minidecode.cli.own_code import raised_in_own_code
from minidecode.escaping import printable
from minidecode.model import DEFAULT_MODEL, load
from minidecode.reading import json_records, read_text
from minidecode.saving import writable, write_figure
from minidecode.testing.audit.claims import CLAIMABLE
from minidecode.testing.audit.evidence import ROUNDING
from minidecode.testing.audit.outputs import Record
from minidecode.testing.audit.reports import AuditReport
from minidecode.testing.audit.run import audit_outputs

FAILED, NO_VERDICT = 1, 2


class NoVerdict(click.ClickException):
    exit_code = NO_VERDICT


@contextmanager
def errors_as_no_verdict() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # SystemExit too, in case the user's code calls sys.exit
        if isinstance(error, click.UsageError | Exit) and not raised_in_own_code(error):
            raise  # a bad option, or --help
        is_plain = isinstance(error, ValueError | OSError | ImportError | click.ClickException)
        lines = [str(error) if is_plain else repr(error), *getattr(error, "__notes__", [])]
        raise NoVerdict(printable("\n".join(lines))) from error


class AuditCommand(click.Command):
    """Other commands exit with 1 after an error. Here that has to mean that the audit failed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with errors_as_no_verdict():  # --filter and --adjust run the user's code
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with errors_as_no_verdict():
            passed = super().invoke(ctx)
            sys.stdout.flush()
        ctx.exit(0 if passed else FAILED)


@click.command(cls=AuditCommand)
@click.argument("file", type=Path)
@model_options(DEFAULT_MODEL)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@file_option("--figure", help="Draw the evidence: .png, .svg or .pdf.")
@click.option("--alpha", default=1e-9, show_default=True, help="The most chance of a false alarm.")
@click.option(
    "--rounding",
    default=ROUNDING,
    show_default=True,
    help="The usual error in the engine's logits.",
)
@click.option("--order", default="", help="Apply these filters first, as in top-p,temperature.")
@click.option("--suspect", metavar="MODEL", help="Another model that the engine may be running.")
@setting_options(*CLAIMABLE)
def audit(
    file: Path,
    name: str,
    device: str,
    fast: bool,
    as_json: bool,
    figure: Path | None,
    order: str,
    suspect: str | None,
    **settings: Any,
) -> bool:
    """Test whether an engine sampled the outputs in FILE with the settings that you claim.

    Each line of FILE (- for standard input) is JSON: a `prompt`, as text or ids, and the ids of the
    `tokens` that followed, or a request to llama.cpp or vLLM merged with its reply. A setting that
    you do not give is as the requests ask, or off. The exit status is 0 if the outputs fit the
    claim, 1 if they do not, and 2 if there is no verdict.

    \b
    minidecode generate "Once upon a time" --top-k 5 --json > outputs.jsonl
    minidecode audit outputs.jsonl --top-k 5
    minidecode audit outputs.jsonl --temperature 0.8 --figure evidence.png
    """
    outputs = [Record(where, fields) for where, fields in json_records(read_text(file))]
    if figure:
        from minidecode.show import figures

        if figure.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.UsageError("--figure must name a .png, .svg or .pdf file.")
        check_outputs([writable(figure)], [file], [name, suspect])
    names = re.findall(r"\w+", order.lower().replace("-", "_"))
    model, other = load(name, device, fast), load(suspect, device, fast) if suspect else None
    with token_progress() as show:
        report = audit_outputs(
            model, outputs, order=names, suspect=other, progress=show, **settings
        )
    print(json.dumps(_as_json(report)) if as_json else report)
    if figure:
        write_figure(figure, figures.evidence(report))
    return report.passed


def _as_json(report: AuditReport) -> dict[str, Any]:
    fit, functions = report.best_fit, ("filters", "adjust", "allowed_tokens")
    return {
        "passed": report.passed,
        "tokens": report.tokens,
        "best_fit": fit and {name: fit[name] for name in fit if name not in functions},
        "order": report.order,
        "finding": report.finding,
        "would_catch": report.would_catch,
        "tokens_read": len(report.log_evidence),
    }
