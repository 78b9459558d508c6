"""Measured results, and how they are written as text, as JSON and as tables for the manual."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

TABLE_WIDTH, COLUMN_GAP = 71, 3  # In characters, as man shows a table on 80 columns.


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float

    def met_by(self, value: float) -> bool:
        verdicts = {"<=": value <= self.bound, "<": value < self.bound, ">=": value >= self.bound}
        return verdicts[self.relation]


def at_most(bound: float | None) -> Target | None:
    return None if bound is None else Target("<=", bound)


def at_least(bound: float) -> Target:
    return Target(">=", bound)


def below(bound: float) -> Target:
    return Target("<", bound)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{figure(seconds * 1e6)} us"
    return f"{figure(seconds * 1e3)} ms" if seconds < 1 else f"{figure(seconds)} s"


@dataclass
class Row:
    measure: str
    value: float
    unit: str = ""
    target: Target | None = None
    beside: dict[str, str] = field(default_factory=dict)  # Further columns, by their headings.

    @property
    def met(self) -> bool | None:
        return self.target.met_by(self.value) if self.target else None

    def cells(self) -> list[str]:
        target = f"{self.target.relation} {self.target.bound:g}{self.unit}" if self.target else ""
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return [self.measure, figure(self.value) + self.unit, target, verdict]

    def text(self) -> str:
        beside = ", ".join(f"{heading} {cell}" for heading, cell in self.beside.items())
        return "{:<52} {:>10} {:>11} {:<6} {}".format(*self.cells(), beside).rstrip()


def time_ratio(measure: str, ours: float, theirs: float, target: Target | None) -> Row:
    beside = {"epochfs": duration(ours), "against": duration(theirs)}
    return Row(measure, ours / theirs, "x", target, beside)


def speedup(measure: str, ours: float, theirs: float, target: Target) -> Row:
    beside = {"epochfs": duration(ours), "against": duration(theirs)}
    return Row(measure, theirs / ours, "x", target, beside)


@dataclass
class Report:
    machine: str
    sections: dict[str, list[Row]] = field(default_factory=dict)

    def write_json(self, path: Path) -> None:
        sections = {
            name: [{**asdict(row), "met": row.met} for row in rows]
            for name, rows in self.sections.items()
        }
        path.write_text(json.dumps({"machine": self.machine, "sections": sections}, indent=1))

    @staticmethod
    def read_json(path: Path) -> "Report":
        stored = json.loads(path.read_text())
        report = Report(stored["machine"])
        for name, rows in stored["sections"].items():
            for row in rows:
                del row["met"]
                row["target"] = row["target"] and Target(**row["target"])
            report.sections[name] = [Row(**row) for row in rows]
        return report

    def update_page(self, page: Path) -> None:
        """Replaces what stands between `.\\" bench NAME` and `.\\" end` for each section here.

        A section for which the page has no such marks is left out.
        """
        parts = {name: roff_table(rows) for name, rows in self.sections.items()}
        parts["machine"] = self.machine.replace("; ", ";\n") + ".\n"

        def replace(match: re.Match[str]) -> str:
            return match[1] + parts.get(match[2], match[3]) + match[4]

        marked = re.compile(r'^(\.\\" bench (\S+)\n)(.*?)^(\.\\" end\n)', re.MULTILINE | re.DOTALL)
        page.write_text(marked.sub(replace, page.read_text()))


def roff_table(rows: list[Row]) -> str:
    """A table for the manual. Targets matter only to developers, so it leaves them out."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row.beside))
    table = [["Measure", "Result", *headings]]
    table += [[*row.cells()[:2], *(row.beside.get(name, "") for name in headings)] for row in rows]
    _, *widths = (max(map(len, column)) for column in zip(*table))
    room = TABLE_WIDTH - sum(COLUMN_GAP + width for width in widths)
    for cells in table:
        if len(cells[0]) > room:  # tbl wraps only what stands between T{ and T}.
            cells[0] = f"T{{\n.na\n{cells[0]}\nT}}"
    header, *body = ("\t".join(cells).rstrip() for cells in table)
    layout = ["lb" + " rb" * len(widths), "lx" + " r" * len(widths) + "."]
    return "\n".join([".TS", *layout, header, "_", *body, ".TE", ""])
