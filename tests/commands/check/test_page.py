import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.helpers import corners, noise, run, write_nifti, write_table

LABEL = '<img src=x onerror="document.title=1"></span><script>alert(1)</script>'

FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"),
    *("disable-component-update", "disable-sync", "allow-file-access-from-files", "dump-dom"),
)

# Works the page's controls as a reader would, from a page around it.
DRIVER = """<iframe src="page.html"></iframe><pre></pre><script>
onload = () => {
  const frame = frames[0], page = frame.document;
  const shown = () => [...page.querySelectorAll("figure")]
    .filter((figure) => figure.offsetHeight > 0).map((figure) => figure.dataset.id);
  const set = (id, value) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new frame.Event("input"));
    return shown();
  };
  const sortBy = (words) => set("sort",
    [...page.getElementById("sort").options].find((option) => option.text === words).value);
  document.querySelector("pre").textContent = JSON.stringify({
    first: shown(), byId: sortBy("id, ascending"),
    lowest: sortBy("score, ascending"), highest: sortBy("score, descending"),
    largest: set("sort", "-size"),
    outside: set("kind", "outside"), count: page.getElementById("shown").textContent,
    all: set("kind", "all"), found: set("find", "ONERROR"),
    text: page.body.innerText,
    widths: [...page.images].map((image) => image.naturalWidth),
    requests: frame.performance.getEntriesByType("resource").map((entry) => entry.name),
  });
};
</script>"""


@pytest.fixture
def page(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", noise())
    boxes = write_table(
        tmp_path / "<i>boxes.csv",
        corners(1, 1, 1, 9, 9, 9, id="box10", score=10, **{"<u>note": LABEL}),
        corners(1, 1, 1, 4, 4, 4, id="box9", score=9.5),
        corners(30, 1, 1, 35, 6, 6, id="far"),
        corners(1, 1, 1, 4, 4, 4, id="lost", volume="<b>absent"),
    )
    assert run("check", volume, boxes, "--html", tmp_path / "page.html").exit_code == 1
    return tmp_path / "page.html"


def test_the_page_names_nothing_outside_itself_and_escapes_users_text(page):
    text = page.read_text()
    links = re.findall(r'(?:src|href)="([^"]*)"', text)
    assert len(links) == 4
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"https?:|url\(|@import|<i>boxes|<u>|<b>absent|<img src=x", text)


def test_the_page_sorts_and_filters_in_chromium(page, tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    (driver := tmp_path / "driver.html").write_text(DRIVER)
    flags = [*FLAGS, *["no-sandbox"] * (os.geteuid() == 0)]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={tmp_path / 'profile'}"]
    command = [chromium, *(f"--{flag}" for flag in flags), driver.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

    assert seen["first"] == ["far", "box10", "box9"]
    assert seen["byId"] == ["box9", "box10", "far"]
    assert seen["lowest"] == ["box9", "box10", "far"]
    assert seen["highest"] == ["box10", "box9", "far"]
    assert seen["largest"] == seen["all"] == ["box10", "far", "box9"]
    assert (seen["outside"], seen["count"]) == (["far"], "1 of 4 shown")
    assert seen["found"] == ["box10"]
    assert f"<u>note: {LABEL}" in seen["text"]
    assert len(seen["widths"]) == 3
    assert min(seen["widths"]) > 700
    assert seen["requests"] == []
