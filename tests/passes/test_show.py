"""The timeline, as text and in a browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
from harness import ROOT

GPT = ROOT / "examples" / "gpt.pir"
HOSTILE = '</script><img src=x onerror="document.title=1"><!--'

# Points at the first job, zooms, and reports what the page then shows.
PROBE = """<script>
const box = canvas.getBoundingClientRect();
for (let i = 0; i < 6; i++) element('in').click();
canvas.dispatchEvent(new WheelEvent('wheel', {ctrlKey: true, deltaY: 0}));
look(0, visible);
draw();
const place = {clientX: box.left + LEFT + 2, clientY: box.top + TOP + 3};
canvas.dispatchEvent(new PointerEvent('pointermove', place));
const [red, , blue] = pen.getImageData(LEFT + 2, TOP + 3, 1, 1).data;
const report = document.body.appendChild(document.createElement('pre'));
report.textContent = JSON.stringify({...canvas.dataset, title: document.title, drawn: blue > red + 50,
  details: element('details').textContent, summary: element('summary').textContent,
  images: document.images.length});
</script>"""


def in_browser(cli, page):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    probed = cli.write("probed.html", (cli.folder / page).read_text() + PROBE)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--window-size=1300,1100",
    ]
    command = [browser, *flags, f"--user-data-dir={cli.folder}/browser", "--dump-dom", probed.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))


def test_text_draws_jobs_to_scale(cli):
    cli("schedule", "--pp", 2, "--micro-batches", 3, "-o", "plan.json")
    assert cli("show", "plan.json", "--width", 47).stdout.splitlines()[:3] == [
        "1f1b: 2 ranks, 2 stages, 3 micro-batches; predicted 12, 25.0% idle",
        "rank 0     F0>F1>......B0<<<<F2>B1<<<<...B2<<<<",
        "rank 1     ...F0>B0<<<<F1>B1<<<<F2>B2<<<<",
    ]


def test_a_trace_is_laid_beside_the_prediction(cli):
    cli("split", GPT, "--pp", 2, "--micro-batches", 4, "-o", "plan.json")
    cli("run", "plan.json", "--data", "random", "--steps", 2, "--trace", "trace.json")
    lines = cli("show", "plan.json", "--trace", "trace.json", "--width", 100000).stdout.splitlines()
    for predicted, ran in (lines[1:3], lines[3:5]):
        assert ran.startswith("  ran") and re.findall("[FB].", ran) == re.findall("[FB].", predicted)
    cli("split", GPT, "--pp", 2, "--micro-batches", 8, "-o", "other.json")
    assert "a run of this plan" in cli.refuses("show", "other.json", "--trace", "trace.json")


def test_a_page_of_64_ranks_works_in_a_browser(cli):
    cli("schedule", "--pp", 64, "--micro-batches", 128, "--schedule", "zbh1", "-o", "plan.json")
    cli("show", "plan.json", "-o", "page.html")
    assert not re.search(r"https?:|\bsrc=|href=", (cli.folder / "page.html").read_text())
    seen = in_browser(cli, "page.html")
    assert (seen["rows"], seen["arrows"], seen["zoom"], seen["drawn"]) == (
        "64",
        str(2 * 63 * 128),
        "64",
        True,
    )
    assert seen["details"].startswith("forward, micro-batch 0\nstage 0, rank 0")


def test_names_that_hold_html_stay_text(cli):
    plan = cli.json("split", GPT, "--pp", 2, "--micro-batches", 4) | {"schedule": HOSTILE}
    for program in plan["programs"]:
        program["text"] = program["text"].replace('tag = "x1"', f"tag = {json.dumps(HOSTILE)}")
    cli("show", cli.write("<b>&amp;.json", plan), "-o", "page.html")
    assert "<img" not in (cli.folder / "page.html").read_text()
    seen = in_browser(cli, "page.html")
    assert seen["title"] == "<b>&amp;.json" and seen["images"] == 0
    assert HOSTILE in seen["summary"] and f"sends {HOSTILE}" in seen["details"]
