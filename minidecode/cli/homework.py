"""minidecode homework"""

import platform
import secrets
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from minidecode import saving
from minidecode.cli.options import given_texts, setting_options
from minidecode.model import DEFAULT_MODEL, load

# Each command imports the grader itself, so that the other commands start without it.

RUN_SETTINGS = {
    "max_new_tokens": 20,
    "seed": None,
    "repetition_penalty": 1.1,
    "no_repeat_ngram_size": 3,
    "temperature": 0.8,
    "top_k": 50,
    "top_p": 0.9,
    "min_p": 0.02,
    "num_beams": 3,
    "length_penalty": 1.0,
}

folder_argument = click.argument("folder", type=Path)
exercises_argument = click.argument("names", nargs=-1, metavar="[EXERCISE]...")
points_argument = click.argument("choices", nargs=-1, metavar="[EXERCISE[=POINTS]]...")
time_limit_option = click.option(
    "--time-limit",
    type=click.FloatRange(0.1, 3600),
    help="Seconds that each exercise may run for.  [default: 20, or the handout's]",
)


@click.group()
def homework() -> None:
    """Write each piece of a language model yourself, and have it graded.

    \b
    minidecode homework start my-work
    minidecode homework check my-work softmax
    minidecode homework run my-work "Once upon a time"
    """


@homework.command("list")
def list_exercises() -> None:
    """List the exercises, in the order to do them."""
    from minidecode.homework.assignment import Assignment

    for exercise in Assignment.parse([]).points:
        print(f"{exercise.name:24} {exercise.summary}")


@homework.command()
@folder_argument
@exercises_argument
def start(folder: Path, names: tuple[str, ...]) -> None:
    """Write a file to fill in for each EXERCISE, or for all. Your work is never overwritten."""
    from minidecode.homework import handout

    written = handout.start(folder, names)
    for name, is_new in written.items():
        print(f"{'wrote' if is_new else 'kept '} {folder / name}.py")
    first = next(iter(written))
    print(f"\nBegin with {folder / first}.py: its docstring is the task. Then grade it with")
    print(f"    minidecode homework check {_quoted(folder.as_posix())} {first}")


def _quoted(argument: str) -> str:
    """An argument as it must be typed. cmd.exe knows only double quotes."""
    quoted = shlex.quote(argument)
    return f'"{argument}"' if quoted != argument and platform.system() == "Windows" else quoted


@homework.command()
@click.argument("work", type=Path)
@exercises_argument
@time_limit_option
def check(work: Path, names: tuple[str, ...], time_limit: float | None) -> None:
    """Grade WORK: a folder, a .py file, a notebook or a zip.

    With no EXERCISE, this grades those of the handout or, if there is none, all that WORK has. It
    exits with 0 if all pass, and 1 if not.
    """
    from minidecode.homework.assignment import open_work

    assignment, files = open_work(work, names, time_limit)
    verdicts = assignment.grade(files)
    print(*verdicts, sep="\n")
    print(f"{sum(map(bool, verdicts))} of {len(verdicts)} passed: {assignment.summary(verdicts)}")
    sys.exit(int(not all(verdicts)))


@homework.command(
    short_help="Generate text with your own functions.",
    context_settings={"default_map": RUN_SETTINGS, "show_default": True},
)
@click.argument("work", type=Path)
@click.argument("prompt", required=False)
@click.option(
    "--model",
    "name",
    default=DEFAULT_MODEL,
    show_default=True,
    help="A name on the Hugging Face hub, a folder, or a bundled RNN such as dialogue.",
)
@time_limit_option
@click.option("--max-new-tokens", type=int, help="The most tokens to generate.")
@setting_options(*RUN_SETTINGS.keys() - {"max_new_tokens"})
def run(
    work: Path, prompt: str | None, name: str, time_limit: float | None, **settings: Any
) -> None:
    """Generate from PROMPT in several ways, with each function in WORK that earns marks."""
    from minidecode.homework import demo

    settings = demo.checked_settings({key: settings[key] for key in RUN_SETTINGS})
    credits, own = demo.load_work(work, time_limit)
    model = load(name)
    task, example = "continues its prompt", "Once upon a time"
    if not model.codec.continues_prompt:
        task, example = "rewrites its prompt, or replies to it", "Do you know where my father is?"
    [prompt] = given_texts(example if prompt is None else prompt)
    click.echo(f"{name} {task}: {prompt!r}", err=True)
    _note("Settings, for the ways that sample or search", [f"{k}={v}" for k, v in settings.items()])
    click.echo(err=True)
    used = []
    for way, yours, text in demo.generate_each_way(model, prompt, own, settings):
        print(f"{way}, with your {', '.join(yours)}\n    {text}", flush=True)
        used += yours
    if not used:
        raise ValueError(f"nothing in {work} that this model uses passes `homework check` yet")
    _note(
        "These may write nonsense, as `homework check` gives them only part of their marks",
        [f"{each} ({credits[each]:.0%})" for each in used if credits[each] < 1],
    )
    _note("Skipped, not passing yet", [each for each in credits if each not in own])
    _note("Skipped, not called directly with this model", [n for n in own if n not in used])


def _note(heading: str, items: list[str]) -> None:
    if items:
        click.echo("\n" + click.wrap_text(f"{heading}: {', '.join(items)}"), err=True)


@homework.command(short_help="Write a handout and a Gradescope autograder.")
@folder_argument
@points_argument
@click.option("--seed", type=click.IntRange(1), help="Picks the hidden inputs.  [default: random]")
@time_limit_option
def build(
    folder: Path, choices: tuple[str, ...], seed: int | None, time_limit: float | None
) -> None:
    """Write a handout, as files and as a notebook, and a Gradescope autograder into FOLDER.

    An EXERCISE is the name of a built-in one, or a .py file that holds your own.

    \b
    minidecode homework build week3 softmax top_p=2 beam_search=5 mine.py=3
    """
    from minidecode.homework import gradescope, handout
    from minidecode.homework.assignment import Assignment

    asked = Assignment.parse(choices, seed or secrets.randbits(48) + 1, time_limit)
    assignment = gradescope.fitted(asked)
    contents = {
        "handout.zip": handout.as_zip(assignment),
        "handout.ipynb": handout.as_notebook(assignment).encode(),
        "autograder.zip": gradescope.autograder(assignment),
    }
    saving.write_new(folder, contents)
    if assignment != asked:
        print(f"Each exercise gets {assignment.time_limit:g} s, to fit Gradescope's 10 minutes.")
    print(f"Give the students {folder / 'handout.zip'} or {folder / 'handout.ipynb'}.")
    print(f"Upload {folder / 'autograder.zip'} to Gradescope, or grade an export yourself with")
    # Always with names, so that the command grades the same once a later version has more.
    names = choices or [exercise.name for exercise in assignment.points]
    options = ["--seed", str(assignment.seed), "--time-limit", f"{assignment.time_limit:g}"]
    print(f"    minidecode homework grade EXPORT {' '.join(map(_quoted, [*names, *options]))}")
    print("Keep the autograder and the seed private.")


@homework.command()
@click.argument("submissions", type=Path)
@points_argument
@click.option("--output", type=Path, default="grades.csv", show_default=True, help="A new file.")
@click.option(
    "--seed",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Picks the hidden inputs. Give the one that `build` printed.",
)
@time_limit_option
def grade(
    submissions: Path, choices: tuple[str, ...], output: Path, seed: int, time_limit: float | None
) -> None:
    """Grade a folder or zip of SUBMISSIONS into one CSV. This runs the students' code.

    \b
    minidecode homework grade export.zip softmax top_p=2 beam_search=5 --seed 81723
    """
    from minidecode.homework.assignment import Assignment
    from minidecode.homework.gradebook import write_grades
    from minidecode.homework.roster import read_class

    assignment = Assignment.parse(choices, seed, time_limit)
    students, ignored = read_class(submissions, assignment.points)
    if ignored:
        click.echo(f"Left out, as no student's work: {', '.join(map(repr, ignored))}", err=True)
    write_grades(assignment, students, output)
    noun = "submission" if len(students) == 1 else "submissions"
    print(f"Graded {len(students)} {noun} into {output}")
