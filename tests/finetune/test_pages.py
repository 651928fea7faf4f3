"""report.html in a real browser, with markup in the texts, the labels and the names."""

import csv
import json
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from finetune.reporting import pages
from finetune.scoring import plots
from tests import samples
from tests.commands import finetune

MARKUP = '</div><script>document.title="run"</script><img src="x.png" onerror="document.title=1">&amp;{{7*7}}'
KIND = '"><b>$\\never$</b>'
_ALONE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def opened():
    """Gives the page of a file, once it has been seen to run nothing, fetch nothing, and fit a phone."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_ALONE)

        def open_(path):
            page, seen = browser.new_page(viewport={"width": 400, "height": 800}), []
            page.on("request", lambda request: seen.append(request.url))
            page.on("console", lambda message: seen.append(message.text))
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
            assert seen == [path.as_uri()] and not page.locator("script, b, [onerror]").count()
            assert page.evaluate("[...document.images].every(one => one.naturalWidth > 300)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            return page

        yield open_


def test_a_taggers_page_shows_whole_texts_with_their_entities_and_doubts_a_missed_one(
    opened, rendering, files, pretrained, tmp_path
):
    texts = [text for text in dict.fromkeys(samples.sentences(90)) if len(text) > 20][:48]
    texts[5] = f"the cat {MARKUP}\n" + "near the " * 60 + "end"
    spans = [
        [[*one.span(), KIND] for one in re.finditer(rf"\b({'|'.join(samples.ANIMALS)})\b", text)] for text in texts
    ]
    spans[5] = []
    lines = (json.dumps({"id": at, "text": texts[at], "label": own}) + "\n" for at, own in enumerate(spans))
    (table := tmp_path / "rows.jsonl").write_text("".join(lines))
    given = {"task": "tagging", "train_file": table, "dev_file": None, "holdout": "exact", "init_from": pretrained}
    with rendering():
        scores = finetune(
            files, tmp_path / "run", **given, folds=2, epochs=6, learning_rate=1e-2, fit_head=True, xla=False
        )
    first = next(csv.DictReader((tmp_path / "run/report/doubts.csv").open(newline="")))
    assert [first[key] for key in ("id", "word", "given_label", "predicted_label")] == ["5", "cat", "O", f"B-{KIND}"]
    page = opened(tmp_path / "run/report/report.html")
    assert page.title() == "Fine-tuning report" and page.locator(".verdict").text_content() == scores["verdict"]
    doubt = page.locator(".doubts .case").first
    assert doubt.locator(".text").all_text_contents() == [texts[5]] * 2
    assert (doubt.locator("mark").first.text_content(), doubt.locator("mark").first.get_attribute("data-label")) == (
        "cat",
        KIND,
    )
    assert page.locator("img").count() == 4 and KIND in page.locator("td").all_text_contents()


def test_a_comparisons_page_draws_each_interval_against_zero_and_names_its_runs(opened, rendering, tmp_path):
    def start(name, mean, interval):
        recipe = {"learning_rate": 1e-4, "steps": 9, "fit_head": False}
        scores = {"mean": mean, "values": [mean], "difference": mean - 0.5, "interval": interval}
        costs = {"pretraining_minutes": 1.0, "parameters": 9, "texts_per_second": 9.0, "runs": [f"runs/{name}/seed-0"]}
        return {
            "start": name,
            **scores,
            "score_interval": [mean - 0.1, mean + 0.1],
            "verdict": "",
            "recipe": recipe,
        } | costs

    starts = [start("random", 0.5, [0, 0]), start(KIND, 0.6, [-0.1, 0.3]), start(MARKUP, 0.8, [0.1, 0.5])]
    with rendering():
        picture = plots.over_time(starts, "f1")
    found = pages.comparison({"verdict": MARKUP, "starts": starts}, f"f1 of {KIND}", {"TF-IDF": 0.4}, picture)
    (tmp_path / "report.html").write_bytes(found)
    page = opened(tmp_path / "report.html")
    differences = page.locator(".chart").first
    zero = differences.locator(".zero").first.bounding_box()["x"]
    unsure, better = (one.bounding_box() for one in differences.locator(".interval").all())
    assert unsure["x"] < zero < better["x"] < unsure["x"] + unsure["width"] and unsure["width"] == pytest.approx(
        better["width"], abs=1
    )
    assert {MARKUP, f"runs/{KIND}/seed-0"} <= set(page.locator("td").all_text_contents())
