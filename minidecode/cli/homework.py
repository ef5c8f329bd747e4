"""minidecode homework"""

import io
import secrets
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from minidecode.cli.options import Command, given_texts, setting_options
from minidecode.generation.settings import Settings
from minidecode.model import DEFAULT_MODEL, EncoderDecoder, load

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


def time_limit_option(default: float) -> Callable[[Command], Command]:
    help, seconds = "Seconds for each exercise.", click.FloatRange(0.1, 3600)
    return click.option("--time-limit", type=seconds, default=default, show_default=True, help=help)


@click.group()
def homework() -> None:
    """Reimplement each piece, with a grader that names your mistakes.

    \b
    minidecode homework start my-work
    minidecode homework check my-work softmax
    minidecode homework run my-work "Once upon a time"
    """


@homework.command("list")
def list_exercises() -> None:
    """List the exercises, in the order to do them."""
    from minidecode.homework.ladder import LADDER

    for name, exercise in LADDER.items():
        print(f"{name:24} {exercise.summary}")


@homework.command()
@folder_argument
@exercises_argument
def start(folder: Path, names: tuple[str, ...]) -> None:
    """Write a file to fill in for each EXERCISE, or for all. Your work is never overwritten."""
    from minidecode.homework import folders
    from minidecode.homework.ladder import LADDER, chosen

    exercises = chosen(names or LADDER)
    new = folders.start(folder, exercises)
    for exercise in exercises:
        print(f"{'wrote' if exercise in new else 'kept '} {folder / exercise.name}.py")
    first = exercises[0].name
    print(f"\nBegin with {folder / first}.py: its docstring is the task. Then grade it with")
    print(f"    minidecode homework check {shlex.quote(folder.as_posix())} {first}")


@homework.command()
@folder_argument
@exercises_argument
@time_limit_option(10)
def check(folder: Path, names: tuple[str, ...], time_limit: float) -> None:
    """Grade each EXERCISE, or all that FOLDER has. Exits with 0 if all pass, and 1 if not."""
    from minidecode.homework import folders
    from minidecode.homework.ladder import chosen

    exercises, passed = chosen(names) or folders.attempted(folder), 0
    for verdict in folders.grade(folder, exercises, 0, time_limit):
        print(verdict, flush=True)
        passed += verdict.passed
    print(f"{passed} of {len(exercises)} passed")
    sys.exit(int(passed < len(exercises)))


@homework.command(context_settings={"default_map": RUN_SETTINGS})
@folder_argument
@click.argument("prompt", required=False)
@click.option("--model", "name", default=DEFAULT_MODEL, show_default=True, help="As for generate.")
@time_limit_option(10)
@setting_options(*RUN_SETTINGS)
def run(folder: Path, prompt: str | None, name: str, time_limit: float, **settings: Any) -> None:
    """Generate from PROMPT in several ways, with each of your functions that passes."""
    from minidecode.homework import folders
    from minidecode.homework.child import load_function
    from minidecode.homework.reward import tour

    if settings["seed"] is None:
        settings["seed"] = secrets.randbelow(10_000)
    used = "Settings: " + ", ".join(f"{key}={settings[key]}" for key in RUN_SETTINGS)
    beams = {key: settings.pop(key) for key in ("num_beams", "length_penalty")}
    Settings.parse(beams)  # checked apart, because `generate` cannot both sample and search
    both = replace(Settings.parse(settings), **beams)
    exercises = folders.attempted(folder)
    with redirect_stdout(io.StringIO()):
        own = {
            exercise.name: load_function(exercise.name, folders.solution_file(folder, exercise))
            for exercise, passed in zip(exercises, folders.grade(folder, exercises, 0, time_limit))
            if passed
        }
    nothing = ValueError(f"nothing in {folder} that this model uses passes `homework check` yet")
    if not own:
        raise nothing
    model = load(name)
    is_rnn = isinstance(model, EncoderDecoder)
    if prompt is None:
        prompt = "Do you know where my father is?" if is_rnn else "Once upon a time"
    [prompt] = given_texts(prompt)
    task = "rewrites its prompt, or replies to it" if is_rnn else "continues its prompt"
    click.echo(f"{name} {task}: {prompt!r}\n{click.wrap_text(used)}\n", err=True)
    unused = list(own)
    for way, yours, text in tour(model, prompt, own, both):
        print(f"{way}, with your {', '.join(yours)}\n    {text}", flush=True)
        unused = [each for each in unused if each not in yours]
    if len(unused) == len(own):
        raise nothing
    failing = [exercise.name for exercise in exercises if exercise.name not in own]
    for why, skipped in ("not passing yet", failing), ("no part to play here", unused):
        if skipped:
            click.echo("\n" + click.wrap_text(f"Skipped, {why}: {', '.join(skipped)}"), err=True)


@homework.command()
@folder_argument
@points_argument
@click.option("--seed", type=click.IntRange(1), help="Picks the hidden inputs.  [default: random]")
@time_limit_option(20)
def build(folder: Path, choices: tuple[str, ...], seed: int | None, time_limit: float) -> None:
    """Write a handout and a Gradescope autograder into FOLDER.

    \b
    minidecode homework build week3 softmax top_p=2 beam_search=5
    """
    from minidecode.homework import gradescope
    from minidecode.homework.assignment import Assignment

    assignment = Assignment.parse(choices, seed or secrets.randbits(48) + 1, time_limit)
    handout, autograder = gradescope.build(assignment, folder)
    print(f"Give {handout} to the students, and upload {autograder} to Gradescope.")
    print(f"Keep the autograder and its seed private: {assignment.seed}")


@homework.command()
@click.argument("submissions", type=Path)
@points_argument
@click.option("--output", type=Path, default="grades.csv", show_default=True, help="A new file.")
@click.option(
    "--seed", type=click.IntRange(1), default=1, show_default=True, help="As build printed it."
)
@time_limit_option(20)
def grade(
    submissions: Path, choices: tuple[str, ...], output: Path, seed: int, time_limit: float
) -> None:
    """Grade a folder or zip of SUBMISSIONS into one CSV. This runs the students' code.

    \b
    minidecode homework grade export.zip softmax top_p=2 beam_search=5 --seed 81723
    """
    from minidecode.homework.assignment import Assignment, grade_class

    count = grade_class(Assignment.parse(choices, seed, time_limit), submissions, output)
    print(f"Graded {count} submission{'s' * (count != 1)} into {output}")
