"""The replay page, in headless Chromium."""

import os
import shutil

import pytest

from minidecode import show
from minidecode.decoders.beam import beam_search
from minidecode.decoders.hypothesis import Stopping
from minidecode.models.table import Table
from minidecode.testing import tiny_model

playwright = pytest.importorskip("playwright.sync_api")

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
    words = sorted((frame.word for frame in recording.frames), key=lambda word: word.sequence)
    assert page.locator(".chip small").all_inner_texts() == [f"{w.bits:.1f}" for w in words]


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
    model.piece = lambda token: MARKUP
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
