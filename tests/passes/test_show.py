"""The timeline, as text and in a browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
from harness import ROOT, page_figures
from schedule_support import UNIT_COSTS, UNIT_MEMORY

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


# Counts the arrows at rest, under the pointer and zoomed in, and finds the height of the red dashes.
CROWD_PROBE = """<script>
const drawn = () => (draw(), Number(canvas.dataset.arrowsDrawn)), seen = {rest: drawn()};
const column = pen.getImageData(LEFT + 2, memoryTop - 5, 1, MEMORY_HEIGHT).data;
seen.limitAt = column.findIndex((red, i) => i % 4 === 0 && red === 0xcf && column[i + 1] === 0x11) / 4 - 4;
const place = {clientX: canvas.getBoundingClientRect().left + LEFT + 0.5};
place.clientY = canvas.getBoundingClientRect().top + TOP + 3;
canvas.dispatchEvent(new PointerEvent('pointermove', place));
seen.pointed = drawn();
canvas.dispatchEvent(new PointerEvent('pointerleave'));
for (let i = 0; i < 4; i++) element('in').click();
Object.assign(seen, {zoomed: drawn(), summary: element('summary').textContent});
document.body.appendChild(document.createElement('pre')).textContent = JSON.stringify(seen);
</script>"""


def in_browser(cli, page, probe=PROBE):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    probed = cli.write("probed.html", (cli.folder / page).read_text() + probe)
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


def test_a_crowded_page_keeps_its_arrows_for_the_pointer_and_the_zoom(cli):
    layout = "--pp 4 --tp 2 --dp 3 --micro-batches 128 --memory-limit 64MiB --hardware h100"
    cli("split", GPT, *layout.split(), "-o", "plan.json")
    cli("show", "plan.json", "-o", "page.html")
    seen = in_browser(cli, "page.html", CROWD_PROBE)
    assert (seen["rest"], seen["pointed"], seen["limitAt"]) == (0, 2 * 3, 0)
    assert 30 < seen["zoomed"] < 100
    heading = "1f1b: 4 ranks, 4 stages, 128 micro-batches, tp 2, dp 3, on 24 x h100;"
    assert seen["summary"].startswith(heading) and cli("show", "plan.json").stdout.startswith(heading)


def test_a_limit_in_a_costs_file_reaches_the_page(cli):
    costs = cli.write("costs.json", UNIT_COSTS | {"memory": UNIT_MEMORY, "memory_limit": 9})
    cli("schedule", "--pp", 2, "--micro-batches", 3, "--costs", costs, "-o", "plan.json")
    cli("show", "plan.json", "-o", "page.html")
    assert page_figures(cli.folder / "page.html")["memoryLimit"] == 9


def test_names_that_hold_html_stay_text(cli):
    plan = cli.json("split", GPT, "--pp", 2, "--micro-batches", 4) | {
        "schedule": HOSTILE,
        "hardware": HOSTILE,
    }
    for program in plan["programs"]:
        program["text"] = program["text"].replace('tag = "x1"', f"tag = {json.dumps(HOSTILE)}")
    cli("show", cli.write("<b>&amp;.json", plan), "-o", "page.html")
    assert "<img" not in (cli.folder / "page.html").read_text()
    seen = in_browser(cli, "page.html")
    assert seen["title"] == "<b>&amp;.json" and seen["images"] == 0
    assert seen["summary"].count(HOSTILE) == 2 and f"sends {HOSTILE}" in seen["details"]
