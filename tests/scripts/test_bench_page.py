"""`scripts/bench --page` writes tables of the form that epochfs-performance(7) has."""

import re
import runpy
import shutil

from harness import ROOT

report = runpy.run_path(str(ROOT / "scripts/benchmarks/report.py"))
PAGE = ROOT / "man/epochfs-performance.7"
TABLE = re.compile(r'^\.\\" bench (\S+)\n\.TS\n.*?^Measure\t(.*?)\n(.*?)^\.TE$', re.M | re.S)
ROW = re.compile(r"^([^\t\n]+)(?:\nT})?\t([\d.,]+)([^\t\n]*)\t?(.*)$", re.M)


def test_the_results_on_the_page_give_the_same_page_whatever_their_targets(tmp_path):
    text, missed = PAGE.read_text(), report["below"](0)
    machine = re.search(r'^\.\\" bench machine\n(.*?)\.\n\.\\" end', text, re.M | re.S)[1]
    sections = {"not_on_the_page": [report["Row"]("left out", 1)]}
    for name, headings, body in TABLE.findall(text):
        sections[name] = []
        for measure, value, unit, cells in ROW.findall(body):
            beside = dict(zip(headings.split("\t")[1:], cells.split("\t")))
            row = report["Row"](measure, float(value.replace(",", "")), unit, missed, beside)
            sections[name].append(row)
    assert len(sections) == text.count('\n.\\" bench ')

    page = shutil.copyfile(PAGE, tmp_path / "page.7")
    report["Report"](machine.replace("\n", " "), sections).update_page(page)
    assert page.read_text() == text
