"""The replay page, in headless Chromium."""

import os
import shutil

import pytest

from minidecode import show
from minidecode.decoders.beam import beam_search
from minidecode.decoders.hypothesis import Stopping
from minidecode.models.table import GARDEN_PATH, Table
from minidecode.show.labels import output_label
from minidecode.testing import tiny_model

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.slow

MODEL = tiny_model(12)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]
MARKUP = '</script></svg></iframe><img/src="x"/onerror=alert(1)>{{7*7}}<!--&amp;\'"]]>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open some HTML from a file. A script error, a dialog or a second request fails the test."""
    context, faults = browser.new_context(offline=True, reduced_motion="reduce"), []

    def open_page(html, width=1280):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda asked: asked.url == path.as_uri() or faults.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not faults


def replay(length=6, **settings):
    lengths = {"max_new_tokens": length, "min_new_tokens": length}
    return show.replay(MODEL, "w1 w2", seed=0, **lengths, **settings)


def count(page, selector):
    return page.locator(f"{selector}:visible").count()


def test_buttons_keys_and_slider_step_through_a_search(visit):
    recording = replay(num_beams=3)
    page = visit(recording.html())
    assert count(page, ".node") == 1 + 3 and count(page, ".mark") == 0
    page.keyboard.press("ArrowLeft")
    page.click("#next")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#position") == "3 / 7" and count(page, ".node") == 1 + 9
    assert (page.inner_text("#cached"), page.inner_text("#uncached")) == ("8", "23")
    assert page.locator("tr.taken").count() == 3

    page.click("#last")
    assert count(page, ".arrow") == 6 and count(page, ".greedy") == 1 + 6
    assert count(page, ".dropped") == len(recording.tree.dropped_at()) > 0
    assert count(page, ".dropped .mark") > 0
    page.click("#back")
    assert count(page, ".arrow") == count(page, ".greedy") == 0

    page.locator("#slider").fill("3")
    page.keyboard.press("ArrowLeft")  # once, though the slider has the focus
    assert page.inner_text("#position") == "3 / 7"
    page.keyboard.press("Home")
    assert count(page, ".node") == 1 + 3 and count(page, ".dropped") == 0


def test_clicking_a_sampled_token_shows_its_draw(visit):
    recording = replay(top_k=3, num_return_sequences=2)
    page = visit(recording.html())
    page.locator(".text").nth(1).locator(".word").nth(2).click()
    assert page.inner_text("#heading").startswith("Sample 2, token 3")
    assert "✕ top_k" in page.inner_text("#table")
    hit, needle = (page.locator(f".strip {part}").bounding_box() for part in (".hit", "b"))
    assert hit["x"] <= needle["x"] + needle["width"] / 2 <= hit["x"] + hit["width"]
    words = sorted((frame.word for frame in recording.frames), key=lambda word: word.sample)
    assert page.locator(".chip small").all_inner_texts() == [f"{w.bits:.1f}" for w in words]


def test_particles_are_numbered_in_the_tree_and_their_shares_have_bars(visit):
    recording = replay(particles=8, top_k=2)
    page, (*_, last_step, final) = visit(recording.html()), recording.frames
    page.locator("#slider").fill(str(len(recording.frames) - 2))
    assert page.locator(".now .score").all_text_contents() != []
    assert sorted(page.locator(".now .score").all_text_contents()) == sorted(
        last_step.captions.values()
    )
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#heading") == "The final particles"
    assert count(page, ".tree .row-number") == count(page, "td.probability") == len(final.rows)


def test_guesses_are_ticked_or_struck_out(visit):
    recording = replay(30, draft=tiny_model(12, seed=1), do_sample=True)
    page, words = visit(recording.html()), [frame.word for frame in recording.frames]
    assert page.inner_text("#view").count("✓") == sum(word.accepted for word in words) > 0
    assert count(page, "s.chip") == sum(len(word.rejected) for word in words) > 0


@pytest.mark.parametrize("width", [360, 1280, 1920])
def test_a_large_search_stays_legible_and_in_view(visit, width):
    page = visit(replay(50, num_beams=8).html(), width)
    page.locator("#slider").fill("40")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    view = page.locator("#view").bounding_box()
    boxes = [rect.bounding_box() for rect in page.locator(".now rect").all()]
    assert len(boxes) == 8
    for box in boxes:
        assert box["height"] >= 36
        assert view["x"] <= box["x"] <= view["x"] + view["width"] - box["width"]
        assert view["y"] <= box["y"] <= view["y"] + view["height"] - box["height"]


def test_markup_in_prompts_tokens_and_settings_stays_text(visit):
    toy = Table({"": {MARKUP: 1.0}, MARKUP: {MARKUP: 0.7, "<b>": 0.3}})
    records = beam_search(toy, toy.encode(MARKUP), Stopping(3, toy.eos), width=2)
    recording = show.replay_records(records, toy, title=MARKUP)
    page = visit(recording.html())
    for selector in ("h1", "#prompt bdi", "td.token"):
        assert page.locator(selector).first.text_content() == MARKUP
    assert page.locator("text=<b>").count() == 2  # in the tree and in the table
    assert page.locator("img").count() == 0
    assert visit(recording._repr_html_()).frames[1].inner_text("h1") == MARKUP

    model = tiny_model(12)
    model.codec.piece = lambda token: MARKUP
    page = visit(show.replay(model, "w1", do_sample=True, stop="<img>", seed=0).html())
    assert MARKUP in page.inner_text(".text") and "<img>" in page.inner_text("header")
    assert page.locator("img").count() == 0


def test_two_replays_in_a_notebook_are_independent_and_fit_their_frames(visit):
    page = visit(replay(num_beams=2)._repr_html_() + replay(top_k=5)._repr_html_(), 900)
    first, second = page.frames[1:]
    second.click("#next")
    page.keyboard.press("ArrowRight")
    assert [frame.inner_text("#position") for frame in (first, second)] == ["1 / 7", "3 / 7"]
    for frame in (first, second):
        frame.wait_for_function("() => innerHeight === document.body.offsetHeight")


def in_window(box):
    return box["y"] >= 0 and box["y"] + box["height"] <= 720


def inside(box, outer):
    return all(
        outer[start] <= box[start] <= outer[start] + outer[size] - box[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_a_large_search_can_be_read_on_a_projector(visit):
    recording = replay(50, num_beams=8)
    page = visit(recording.html())
    page.locator("#slider").fill("40")
    rows = page.locator("tr.taken")
    assert rows.count() == 8 and in_window(page.locator("#frame").bounding_box())
    for number, row in enumerate(rows.all(), 1):
        row.click()
        node = page.locator(".chosen.now")
        assert page.locator(".node.chosen").count() == 41
        shown = [row.locator(".token").inner_text(), row.locator(".number").first.inner_text()]
        assert node.locator("text").all_text_contents() == [*shown, str(number)]
        assert inside(node.bounding_box(), page.locator("#view").bounding_box())
    page.locator(".now").first.click()
    assert page.locator("tr.chosen").get_attribute("data-link") == (
        page.locator(".now").first.get_attribute("id")
    )

    page.keyboard.press("End")
    answer, view = page.locator("tr.taken .output"), page.locator("#view").bounding_box()
    assert answer.inner_text() == output_label(recording.outcome.results[0].text)
    assert inside(answer.bounding_box(), page.locator("#rows").bounding_box())
    assert inside(page.locator(".winner.finished rect").bounding_box(), view)
    assert page.evaluate("document.documentElement.scrollHeight") == 720


@pytest.mark.parametrize("beams", [3, 20, 60])
def test_a_search_opens_on_the_prompt_and_the_first_column(visit, beams):
    page = visit(show.replay(tiny_model(100), "w1 w2", 4, num_beams=beams).html())
    view = page.locator("#view").bounding_box()
    assert in_window(view) and inside(page.locator("#root rect").bounding_box(), view)
    nodes = page.locator(".now rect").all()[:8]
    assert len(nodes) == min(beams, 8) and all(inside(n.bounding_box(), view) for n in nodes)


def test_the_rule_of_a_reranked_winner_is_in_view(visit):
    page = visit(replay(best_of=30).html())
    page.keyboard.press("End")
    assert page.locator("tr.taken").count() == 1 and page.locator("tr.out").count() == 29
    assert in_window(page.locator("#notes").bounding_box())
    page.locator("tr.taken").click()
    number = page.locator("tr.taken td").first.inner_text()
    assert page.inner_text(".text.chosen h3") == f"Sample {number}"


def test_next_follows_one_sample_to_its_end(visit):
    page, headings = visit(replay(3, do_sample=True, num_return_sequences=4).html()), []
    assert page.locator("h3").all_inner_texts() == [f"Sample {n}" for n in range(1, 5)]
    for _ in range(12):
        headings.append(page.inner_text("#heading").split(":")[0])
        page.keyboard.press("PageDown")
    assert headings == [f"Sample {n}, token {t}" for n in range(1, 5) for t in (1, 2, 3)]
    assert page.inner_text("#heading") == "The samples" and "✓" not in page.inner_text("#table")
    page.keyboard.press("PageUp")
    assert page.inner_text("#position") == "12 / 13"


def test_the_slider_is_in_step_after_the_browsers_back_button(visit):
    page = visit(replay(num_beams=2).html())
    page.locator("#slider").fill("4")
    page.goto("about:blank")
    page.go_back()
    assert page.inner_text("#position") == f"{int(page.input_value('#slider')) + 1} / 7"


def test_right_to_left_tokens_keep_their_order(visit):
    words = ["אחת", "שתיים", "שלוש"]
    toy = Table({" ".join(words[:i]): {word: 1.0} for i, word in enumerate(words)})
    page = visit(show.replay_records(beam_search(toy, (), Stopping(5, toy.eos), 1), toy).html())
    page.locator("#slider").fill("3")
    first, second, third = (box_of(page.locator("td.after"), word)["x"] for word in words)
    assert first < second < third


def box_of(element, word):
    """Where the browser has put a word of an element's text."""
    return element.evaluate(
        """(element, word) => {
            const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
            while (texts.nextNode() && !texts.currentNode.data.includes(word));
            const range = new Range(), start = texts.currentNode.data.indexOf(word);
            range.setStart(texts.currentNode, start);
            range.setEnd(texts.currentNode, start + word.length);
            return range.getBoundingClientRect().toJSON();
        }""",
        word,
    )


def from_text(model, prompt, output):
    """The replay of a search that can only write this output."""
    ids = model.encode_after((), output)
    forced = {"allowed_tokens": lambda prompt, so_far: [ids[len(so_far)]]}
    return show.replay(model, prompt, len(ids), num_beams=2, **forced)


@pytest.mark.parametrize("words", [("אב", "גד"), ("نعم", "لا")])
def test_each_line_keeps_its_direction(visit, byte_model, words):
    text = f"{words[0]} {words[1]}\nab cd"
    page = visit(from_text(byte_model, text, text).html())
    page.keyboard.press("End")
    for selector in ("#prompt", "#root text", "tr.taken .output"):
        first, second, ab, cd = (box_of(page.locator(selector), w) for w in (*words, "ab", "cd"))
        assert second["x"] < first["x"] and ab["x"] < cd["x"]
        assert first["bottom"] <= ab["top"] + 2 or first["x"] < ab["x"]


@pytest.mark.parametrize("start", ["some words " * 50, "a line\n" * 20], ids=["words", "lines"])
def test_a_long_prompt_opens_at_its_end(visit, start):
    toy = Table({"": {f"{start}END": 1.0}})
    page = visit(show.replay_records(beam_search(toy, (1,), Stopping(1), 1), toy).html())
    prompt = page.locator("#prompt")
    visible = prompt.bounding_box()
    for word in ("Prompt", "END"):
        box = box_of(prompt, word)
        assert visible["y"] < box["y"] + box["height"] / 2 < visible["y"] + visible["height"]


@pytest.mark.parametrize("text", ["אב גד", "😀🎉 ok", "👩\N{ZERO WIDTH JOINER}💻", "你好"])
def test_a_clicked_path_is_shown_as_characters(visit, byte_model, text):
    page = visit(from_text(byte_model, "a", text).html())
    page.keyboard.press("End")
    for selector in ("tr.taken", ".greedy.finished"):
        page.locator(selector).click()
        assert page.inner_text("#chosen-text").strip("\u2068\u2069") == text


def test_a_clicked_path_of_words_has_its_spaces(visit):
    records = beam_search(GARDEN_PATH, (), Stopping(5, GARDEN_PATH.eos), 2)
    page = visit(show.replay_records(records, GARDEN_PATH).html())
    page.click("#next")
    page.locator("tr.taken").first.click()
    assert page.inner_text("#chosen-text") == "a dog"


@pytest.mark.parametrize(
    ("length", "beams", "width"),
    [(10, 4, 1280), (50, 8, 1280), (3, 40, 1280), (20, 20, 1280), (10, 4, 800)],
)
def test_the_last_step_has_the_answers_whole_path_in_view(visit, length, beams, width):
    settings = {"num_beams": beams, "min_new_tokens": length, "no_repeat_ngram_size": 2}
    page = visit(show.replay(tiny_model(100), "w1 w2", length, **settings).html(), width)
    page.keyboard.press("End")
    view = page.locator("#view").bounding_box()
    boxes = page.eval_on_selector_all(
        "#root rect, .winner rect", "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 1 + length and all(inside(box, view) for box in boxes)
    assert in_window(page.locator("tr.taken").bounding_box())
    if (length, width) == (10, 1280):
        assert in_window(view) and boxes[0]["height"] >= 36


def test_a_tree_that_was_shrunk_to_fit_can_be_read_at_full_size(visit):
    page = visit(replay(50, num_beams=8).html())
    end = page.locator(".winner.finished rect")
    assert count(page, "#full-size") == 0
    page.keyboard.press("End")
    assert end.bounding_box()["height"] < 20
    page.check("#full-size")
    box = end.bounding_box()
    assert box["height"] >= 36 and inside(box, page.locator("#view").bounding_box())
