import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import xmlschema
from support import cli, in_a_browser, need, python_target, write_suite

NASTY = "<img src=x onerror=\"document.title='run'\"> & [red]x[/] \x1b[2J\x00 '; $(touch pwned) `id`"
SHOWN = NASTY.replace("\x1b", "\\x1b").replace("\x00", "\\x00")


@pytest.fixture
def run():
    suite = write_suite(
        {"name": "good", "layer": "fc"},
        {"name": NASTY, "note": NASTY, "layer": "conv", "target": python_target("last_column")},
        {"name": "raises", "layer": "conv", "target": python_target("raises")},
        {"name": "declines", "layer": "conv", "target": python_target("declines")},
        {"name": "blind", "layer": "fc", "no-bias": True, "input-range-low": 0, "input-range-high": 0},
    )
    return cli("suite", suite, "--junit=r.xml", "--html=r.html", "--allow-unsupported", code=1)


def test_names_stay_text_in_the_terminal(run):
    assert f"FAIL {SHOWN}\n" in run.stdout
    assert "\x1b" not in run.stdout


def test_junit_counts_and_text(run):
    suite = ElementTree.parse("r.xml").getroot()[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["failure"], ["skipped"], ["error"]]
    assert suite[1].get("name") == SHOWN
    assert "last column" in suite[1][0].get("message")


def test_junit_validates_against_the_schema_of_jenkins(run):
    path = os.environ.get("JUNIT_XSD")
    need(path, "JUNIT_XSD, the path of junit-10.xsd")
    assert list(xmlschema.XMLSchema(path).iter_errors("r.xml")) == []


@pytest.mark.slow
def test_the_page_in_a_real_browser(run):
    page = Path("r.html").read_text()
    assert not re.search(r"""(src|href)=["']?(?!#|x |["'])|url\(|@import""", page)
    typing = "<script>words.value = 'RAISES'; words.dispatchEvent(new Event('input'))</script></body>"
    Path("typed.html").write_text(page.replace("</body>", typing))
    dom = in_a_browser("typed.html")
    assert "<title>graph-validate: 5 cases" in dom
    assert "<img" not in dom
    assert ["hidden" in row for row in re.findall(r"<tr data-verdict[^>]*>", dom)] == [True, True, False, True, True]
    assert dom.count("<svg") == 3


def test_the_printed_command_is_safe_in_a_shell():
    name = NASTY.replace("\x00", "\n")
    line = (
        cli("debug", "--layer-name", name, "--dump-dir=out", code=0)
        .stdout.splitlines()[-1]
        .removeprefix("  repeat    ")
    )
    echoed = subprocess.run(
        ["bash", "-c", line.replace("graph-validate", "printf '%s\\0'")], capture_output=True, text=True
    )
    assert name in echoed.stdout.split("\0")
    assert not Path("pwned").exists()


@pytest.mark.slow
def test_a_long_run_has_few_cards_and_still_one_for_a_late_kind_of_failure():
    np.savez("t.npz", x=(x := np.arange(-8, 8, dtype="f4")), wrong=x)
    keys = {"input": "t.npz:x", "actual": "t.npz:wrong"}
    suite = write_suite({"layer": "neg", "matrix": {"seed": list(range(120))}, **keys}, {"layer": "abs", **keys})
    cli("suite", suite, "--html=r.html", code=1)
    dom = in_a_browser("r.html")
    assert (dom.count("<section"), 'id="case-121"' in dom, dom.count("graph-validate neg")) == (101, True, 120)
