"""The rows of `epochfs saves`, and their table for a notebook."""

from __future__ import annotations

import ctypes
import html
import math
import os
import time
from typing import Any

from ._handle import Handle
from ._library import SaveInfo, lib

ROWS_SHOWN, METRICS_SHOWN = 50, 8


class Save(dict[str, Any]):
    """One save, as a row of `epochfs saves --json`. Each field is also an attribute.

    Give it to Archive.load() or to archive[...] for this very save, even if it was overwritten or
    rotated out since.
    """

    folder: str
    series: str
    number: int
    epoch: float | None
    step: float | None
    time: float
    paths: list[str]
    view: str | None
    size: int
    stored: int | None
    complete: bool
    retired: bool
    thinned: bool
    metrics: dict[str, float | None]
    nonfinite: int | None

    _label: str
    _lasting: str | None
    _written: tuple[int, int]  # When its oldest and newest checkpoint files were.

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _amount(number: float) -> float | None:
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _row(info: SaveInfo) -> Save:
    metrics = info.metrics[: info.metric_count] if info.metrics else []
    save = Save(
        folder=os.fsdecode(info.folder),
        series=os.fsdecode(info.series),
        number=info.number,
        epoch=_amount(info.epoch),
        step=_amount(info.step),
        time=float(info.time) / 1e9,
        paths=[os.fsdecode(info.paths[index]) for index in range(info.path_count)],
        view=info.view and os.fsdecode(info.view),
        size=info.size,
        stored=None if info.stored < 0 else info.stored,
        complete=info.complete,
        retired=info.retired,
        thinned=info.thinned,
        metrics={os.fsdecode(metric.name): _amount(metric.value) for metric in metrics},
        nonfinite=None if info.nonfinite < 0 else info.nonfinite,
    )
    save._label = os.fsdecode(info.label)
    save._lasting = info.lasting and os.fsdecode(info.lasting)
    save._written = info.oldest, info.newest
    return save


def next_save(saves: Handle) -> Save | None:
    info = ctypes.POINTER(SaveInfo)()
    with saves.gate():
        return _row(info[0]) if saves.call(lib.epochfs_saves_next, ctypes.byref(info)) else None


def _size(size: int | None) -> str:
    if size is None or size < 1024:
        return "" if size is None else f"{size} B"
    power = min((size.bit_length() - 1) // 10, 5)
    return f"{size / 1024**power:.1f} {' KMGTP'[power]}iB"


def _number(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def _columns(saves: list[Save]) -> dict[str, list[float | None]]:
    """The metrics that tell saves apart. Settings never change, and some repeat another column."""
    known: list[list[float | None]] = [[save.number for save in saves]]
    columns = {}
    metrics = [{**save.metrics, "epoch": save.epoch, "step": save.step} for save in saves]
    for name in dict.fromkeys(["epoch", "step", *(name for row in metrics for name in row)]):
        values = [row.get(name) for row in metrics]
        tells = len(set(values)) > 1 or (len(values) == 1 and values[0] is not None)
        if tells and values not in known:
            known.append(values)
            columns[name] = values
        if len(columns) == METRICS_SHOWN:
            break
    return columns


def _text(name: str) -> str:
    return html.escape(name if name.isprintable() else repr(name))


def html_table(title: str, saves: list[Save]) -> str:
    shown = saves[-ROWS_SHOWN:]
    columns = _columns(shown)
    rows = [["Save", "Number", "Time", "Size", "Stored", *columns, ""]]
    for index, save in enumerate(shown):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(save.time))
        metrics = (_number(values[index]) for values in columns.values())
        sizes = _size(save.size), _size(save.stored)
        note = "incomplete" if not save.complete else "thinned" if save.thinned else ""
        rows.append([save._label, str(save.number), when, *sizes, *metrics, note])
    head, *body = (
        "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th"] + ["td"] * len(shown), rows)
    )
    count = f"{len(saves)} save" + ("" if len(saves) == 1 else "s")
    part = f", the last {len(shown)} shown" if len(shown) < len(saves) else ""
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{_text(title)}: {count}{part}'
        f"</caption><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
    )
