"""What to show of a `Run`, whichever decoder its settings chose."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TextIO, Unpack

from minidecode.decoders.hypothesis import Hypothesis, Record, answer
from minidecode.generation.jobs import Job
from minidecode.generation.keywords import Keywords, lists_settings
from minidecode.generation.kinds import describe
from minidecode.generation.run import Ranked, Run
from minidecode.generation.settings import DECODERS, NEEDS, RERANKERS, parse
from minidecode.loading.codec import Prompt
from minidecode.model import Model
from minidecode.show import choices, wording
from minidecode.show.arguments import require
from minidecode.show.draws import DrawFrames
from minidecode.show.frames import Frame
from minidecode.show.labels import Labels, isolated, readable, visible
from minidecode.show.particles import ParticleFrames, has_particles
from minidecode.show.replays import Replay, require_room
from minidecode.show.results import Outcome, Output, fate
from minidecode.show.searches import SearchFrames, differ
from minidecode.show.tree import Tree
from minidecode.step import DeadEnd, Tokens

MAX_DETAIL = 60
WITHOUT_A_MODEL = (
    "For a toy table or a bare step, call a decoder yourself and pass its records to "
    "show.replay_records(records, model), or give it show.Spy(step, model) as its step"
)


@lists_settings
def replay(
    model: Model,
    prompt: Prompt | list[Prompt],
    max_new_tokens: int | None = None,
    **settings: Unpack[Keywords],
) -> Replay:
    """Decode as `model.generate` would, and keep a replay. A notebook shows it inline."""
    require(model, Model, "a model from minidecode.load", WITHOUT_A_MODEL)
    return record_replay(model.start(prompt, max_new_tokens, **settings))()


def record_replay(run: Run) -> Callable[[], Replay]:
    """Watch a run that has not begun. The function returned finishes it, and gives its replay."""
    watcher = RunFrames(run)
    require_room(run.max_prefixes)
    tree, frames = Tree(), list[Frame]()

    def add(job: Job, record: Record) -> None:
        tree.add(record)
        if watcher.is_search:  # a user's own decoder may ask about any number of prefixes
            require_room(tree.size)
        frames.extend(watcher.frames(job, record))

    def finish() -> Replay:
        run.completions()
        outcome = watcher.outcome()
        for result in outcome.results:  # a sample that ended early was not dropped
            if result.hypothesis:
                tree.node(result.hypothesis).kept_until = tree.steps
        changed = [_detail(name, run.settings[name]) for name in run.settings.changed]
        return Replay(
            wording.title(run.settings),
            watcher.labels,
            tree,
            frames,
            outcome,
            greedy=watcher.greedy_rival(),
            details=[run.codec.name, *changed],
            is_search=watcher.is_search,
            remarks=watcher.remarks(),
            healed=run.starts[0].healed,
        )

    run.watchers.append(add)
    return finish


def _detail(name: str, value: object) -> str:
    """A setting, for the title. A long one, such as a schema, is cut."""
    text = describe(value)
    return f"{name}={text[:MAX_DETAIL]}{'…' if text[MAX_DETAIL:] else ''}"


def explain(run: Run, file: TextIO | None = None) -> None:
    """Decode a run, and print a table for each step. No table is kept, so there is no limit."""
    watcher = RunFrames(run)
    unexplained = watcher.labels.special_tokens()

    def print_frames(frames: Iterable[Frame]) -> None:
        for frame in frames:
            cells = [cell for row in frame.rows for cell in row]
            meanings = [unexplained.pop(cell) for cell in cells if cell in unexplained]
            print(replace(frame, notes=[*frame.notes, *meanings]), file=file, flush=True)

    if run.settings["decoder"]:
        print(readable(wording.title(run.settings)), end="\n\n", file=file)
    run.watchers.append(lambda job, record: print_frames(watcher.frames(job, record)))
    run.completions()
    if (outcome := watcher.outcome()).notes:  # or else the text says it all
        print_frames([outcome.frame()])


class RunFrames:
    """Give `frames` each record of a run that has not begun, and then ask for its `outcome`."""

    def __init__(self, run: Run) -> None:
        require(run, Run, "a run from model.start(prompt, ...)", WITHOUT_A_MODEL)
        if len(run.starts) != 1:
            raise ValueError(f"a replay or an explanation shows one prompt, not {len(run.starts)}")
        if run.has_begun:
            raise ValueError("this run has begun, and its steps are gone: call model.start again")
        self.run, self.labels, self.log = run, Labels(run.codec), run.log
        self.log.enabled = True
        settings = run.settings
        # A user's own decoder may be a search, and a tree suits it even if it is not.
        self.is_search = bool(settings.width or settings["decoder"])
        rules = wording.search_rules(settings)
        heuristic = bool(settings["heuristic"] or settings["decoder"])  # one may be in use
        self.search = SearchFrames(
            self.labels, self.log, settings.samples, *rules, settings.grammar, heuristic
        )
        self.particles = defaultdict[Job, ParticleFrames](lambda: ParticleFrames(self.search))
        self.draws = DrawFrames(run, self.labels)
        self.steps = Counter[Job]()
        self.finished: dict[Job, Sequence[Hypothesis]] = {}
        self.why_it_stopped: list[str] = []
        self.choices: dict[Tokens, float] = {}  # the score of each, as a whole

    def frames(self, job: Job, record: Record) -> list[Frame]:
        frames: list[Frame] = []
        self.steps[job] += 1
        self.finished[job] = self.run.results_in(record)
        if scores := self.log.choices:
            self.choices = {tokens: whole for tokens, (whole, _) in scores.items()}
            frames.append(choices.choices_frame(self.run, job))
        step = f"Sample {job.first + 1}, step" if len(self.run.jobs) > 1 else "Step"
        if has_particles(record):
            frames += self.particles[job].frames(record, f"{step} {self.steps[job]}")
        elif self.is_search:
            frames.append(self.search.frame(record, f"{step} {self.steps[job]}"))
            self.why_it_stopped = self.search.why_it_stops(record)
        else:
            frames += self.draws.frames(job, record)
        if self.steps.total() == 1 and (healed := self.run.starts[0].healed):
            note = (
                f"Token healing took {isolated(visible(healed))} off the end of the prompt, "
                "so the tokens have to start by writing it again."
            )
            frames[0] = replace(frames[0], notes=[note, *frames[0].notes])
        return frames

    def outcome(self) -> Outcome:
        """The ranking is the run's own, so the order and the texts are those of `generate`."""
        settings, [ranking] = self.run.settings, self.run.rankings()
        several_samples = settings.samples and len(ranking) > 1
        ranked = bool(wording.reranking_rule(settings)) or not several_samples
        hypotheses = self._hypotheses_of(ranking)
        # A particle's weight ranks nothing, and best_of and mbr replace the search's scores.
        uses_scores = self.is_search and not (self.particles or any(map(settings.get, RERANKERS)))
        rescored = uses_scores and any(self.search.rescored(h) for _, h in hypotheses)
        adjustments = self.search.adjustments_of([h for _, h in hypotheses])

        results = []
        for place, ((completion, terms), (sample, h)) in enumerate(zip(ranking, hypotheses), 1):
            numbers: dict[str, float] = {"logprob": h.logprob}
            for name in adjustments:
                numbers[f"+ {name}"] = self.search.added_by(name, h)
            if rescored and not settings.samples:
                numbers["length"] = len(h.tokens)
            if h.tokens in self.choices and not settings.samples:
                numbers[choices.WHOLE] = self.choices[h.tokens]
            if len(terms) > 1:
                numbers.update(terms)
            if terms or rescored or adjustments:
                numbers["score"] = completion.score
            verdict = fate(place, settings["num_return_sequences"], ranked)
            if place == 1 and not completion.notes.get("proved", True):
                verdict = "✓ best found, not proved"
            if self.search.is_cut_short(h):
                verdict = f"✕ {verdict[2:]}, cut short" if ranked else "✕ cut short"
            number = sample if several_samples else None
            results.append(Output(completion.text, h, numbers, verdict, number))
        if not settings.samples:
            results += self._losing_choices(results)
        return Outcome(results, ranked, self._reasons(ranking, rescored))

    def remarks(self) -> list[str]:
        """What the tree alone would not tell of the results."""
        settings, [ranking] = self.run.settings, self.run.rankings()
        remarks = [wording.reranking_rule(settings), wording.DRAWING if self.particles else ""]
        if settings.budget:
            remarks += self.why_it_stopped
        return [*filter(None, remarks), *self._cut_short(ranking)]

    def greedy_rival(self) -> Output | None:
        """What greedy decoding finds in place of a search, under the same limits and penalties."""
        settings = self.run.settings
        if settings.samples or not self.is_search:
            return None
        without = {*DECODERS, *NEEDS, *RERANKERS, "num_return_sequences"} - {"plausibility"}
        kept = {name: settings[name] for name in settings.changed if name not in without}
        if kept.pop("mmi", None) == "antilm":  # bidi reranks beams, and antilm is a penalty
            kept |= {"mmi": "antilm", "mmi_weight": settings["mmi_weight"]}
        greedy = Run(
            self.run.model, self.run.step, self.run.starts, parse({**kept, "do_sample": False})
        )
        try:
            [h] = answer(greedy.records)
        except DeadEnd:  # a search can get round a dead end, but greedy cannot
            return None
        verdict = "greedy, cut short" if self.search.is_cut_short(h) else "greedy"
        return Output(greedy.completions()[0].text, h, {"logprob": h.logprob}, verdict)

    def _hypotheses_of(self, ranking: Sequence[Ranked]) -> list[tuple[int, Hypothesis]]:
        """For each result, its number as a sample and its hypothesis. Two samples may be equal."""
        alike = defaultdict(list)
        for job in self.run.jobs:
            for number, h in enumerate(self.finished[job], job.first):
                alike[h.tokens, h.logprob].append((number, h))
        return [alike[c.tokens, c.logprob].pop(0) for c, _ in ranking]

    def _reasons(self, ranking: Sequence[Ranked], rescored: bool) -> list[str]:
        """Sentences that say why the results are these, in this order."""
        settings, reasons = self.run.settings, []
        if self.choices:
            reasons.append(choices.rule(settings.samples))
        if self.particles:
            reasons.append(wording.DRAWING)
        if reranking := wording.reranking_rule(settings):
            reasons += [reranking, "score = " + " + ".join(ranking[0].terms)]
            if self.is_search and not self.particles:
                reasons.append("The steps of the search show the scores from before reranking.")
        elif len(ranking) > 1 and not settings.samples:
            best = max(each.completion.score for each in ranking)
            if not differ(ranking[0].completion.score, best):
                reasons.append("Of the outputs that finished, the answer scores highest.")
        if rescored:
            reasons.append(self.search.how_it_ranks)
        reasons += self.why_it_stopped + self._cut_short(ranking)
        if any(each.completion.finish_reason == "stop" for each in ranking):
            reasons.append("A stop string ends an output, and is then cut from its text.")
        return reasons

    def _cut_short(self, ranking: Sequence[Ranked]) -> list[str]:
        grammar = self.run.settings.grammar
        all_ended = all(each.completion.finish_reason == "eos" for each in ranking)
        return [wording.cut_short(grammar)] if grammar and not all_ended else []

    def _losing_choices(self, results: Sequence[Output]) -> list[Output]:
        written = {result.hypothesis.tokens for result in results if result.hypothesis}
        return [
            Output(choices.text_of(self.run, tokens), None, {choices.WHOLE: whole}, "✕ outranked")
            for tokens, whole in sorted(self.choices.items(), key=lambda each: -each[1])
            if tokens not in written
        ]
