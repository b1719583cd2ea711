"""Opens a report in Firefox: light and dark, on a desktop and a phone.

browser_test.py LOCKSTEP SCRATCH_FOLDER      the screenshots stay in the folder
"""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

MARKUP_NAME = "<img src=x onerror=\"document.title='hit'\"> & a name far too long for one line of a phone"

# The lowest contrast of any visible text with the page, as WCAG defines it.
LOWEST_CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
const paper = light(getComputedStyle(document.body).backgroundColor);
const inks = [...document.querySelectorAll("h1, h2, p, b, td, th, pre, text")]
    .map((e) => light(getComputedStyle(e)[e.tagName === "text" ? "fill" : "color"]));
return [paper, Math.min(...inks.map((ink) => Math.max(ink / paper, paper / ink)))];
"""

# Chart labels that are too small to read or stick out of their chart.
BAD_LABELS = """
return [...document.querySelectorAll("svg.chart text")].filter((label) => {
  const own = label.getBoundingClientRect(), chart = label.ownerSVGElement.getBoundingClientRect();
  return chart.width > 0 && (own.height < 11 || own.left < chart.left - 2 || own.right > chart.right + 2);
}).map((label) => label.textContent);
"""


def write_report(lockstep, folder):
    noise = random.Random(0)
    with open(folder / "log.jsonl", "w") as log:
        for name, pace, seconds in [("first", 1, 3), ("faster", 1.5, 2), (MARKUP_NAME, 1, 3.1)]:
            for seed in range(3):
                for epoch in range(1, 11):
                    loss = 0.3 + noise.gauss(1.4, 0.01) / (pace * epoch)
                    row = {"variant": name, "seed": seed, "epoch": epoch, "loss": loss, "test_accuracy": 1 - loss / 4}
                    print(json.dumps(row | {"seconds": noise.gauss(seconds, 0.1), "wait_seconds": 0.5}), file=log)
    subprocess.run([lockstep, "compare", folder / "log.jsonl", f"--out={folder}"], check=True, capture_output=True)
    return json.loads((folder / "report.json").read_text())


def start_firefox(dark):
    options = webdriver.FirefoxOptions()
    options.binary_location = str(Path(sys.prefix) / "bin/FirefoxApp/firefox")
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


def check_page(browser, report, dark):
    paper, contrast = browser.execute_script(LOWEST_CONTRAST)
    assert (paper < 0.2) == dark and contrast >= 4.5, (paper, contrast)
    assert browser.execute_script("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script(BAD_LABELS) == [], browser.execute_script(BAD_LABELS)
    assert not browser.find_elements(By.TAG_NAME, "img")

    charts = [chart for chart in browser.find_elements(By.CSS_SELECTOR, "svg.chart") if chart.is_displayed()]
    verdict = browser.find_element(By.ID, "verdict")
    assert len(charts) == 4 and verdict.rect["y"] < charts[0].rect["y"]
    assert "faster is better" in verdict.text and MARKUP_NAME in verdict.text, verdict.text

    browser.execute_script("arguments[0].scrollIntoView()", charts[0])
    point = charts[0].find_element(By.CSS_SELECTOR, '[data-place="epoch 3"]')
    ActionChains(browser).pause(0.3).move_to_element(point).perform()
    tip = browser.find_element(By.ID, "tip").text
    assert "Epoch 3" in tip and MARKUP_NAME in tip, tip
    assert all(f"{variant['loss'][2]:.5f}" in tip for variant in report["variants"]), tip


def main():
    folder = Path(sys.argv[2]).resolve()
    report = write_report(sys.argv[1], folder)
    for theme in ["light", "dark"]:
        with start_firefox(theme == "dark") as browser:
            browser.set_window_size(1280, 1000)
            for device, width in [("desktop", 1200), ("phone", 360)]:
                # A frame, since Firefox's window can't be as narrow as a phone.
                frame = folder / "frame.html"
                frame.write_text(f'<iframe src="report.html" style="border: 0" width="{width}" height="800"></iframe>')
                browser.get(frame.as_uri())
                browser.switch_to.frame(0)
                check_page(browser, report, theme == "dark")
                browser.save_screenshot(str(folder / f"{theme}-{device}.png"))
                print(f"ok {theme} {device}")
            for chart in ["loss_by_epoch", "loss_by_seconds", "accuracy", "time_split"]:
                browser.get((folder / f"{chart}.svg").as_uri())
                assert browser.execute_script("return document.documentElement.tagName") == "svg", chart
                assert browser.execute_script(BAD_LABELS) == [], chart


main()
