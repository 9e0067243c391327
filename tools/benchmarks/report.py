"""Results as Markdown tables and a chart. Ratios are taken within each round."""

import math
import re
import statistics
from html import escape

from tools.benchmarks.doors import DOORS
from tools.benchmarks.models import MODELS, SMALL
from tools.benchmarks.rows import MATRIX, MATRIX_DOORS, ROWS
from tools.benchmarks.stacks import OWN

_CLOCKS = {"wall": "", "cpu": " in CPU time", "caller": " in the caller"}
_FORMS = {"speed": "{}x the speed", "cost": "{}x the time", "extra": "{} µs more"}
_HEAD = ["Work", "tritonbind", "Beside", "Its time", "Result", "Must / goal"]
_CHARTED = "web", "fastapi", "program", "client", "workers"


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"


def _median(side, clock):
    return statistics.median(each[clock] for each in side["rounds"])


class Result:
    def __init__(self, record):
        self.key, self.aim, (self.own, *self.peers) = record["key"], record["aim"], record["sides"]
        self.table = self.key.split("/")[0]
        self.peer = min(self.peers, key=lambda side: _median(side, self.aim["clock"]))
        self.speed = statistics.median(self.figures("speed", self.aim["clock"]))
        self.figure = statistics.median(self.figures(self.aim["form"], self.aim["clock"]))

    def figures(self, form, clock):
        for own, peer in zip(self.own["rounds"], self.peer["rounds"], strict=True):
            own, peer = own[clock], peer[clock]
            yield {"speed": peer / own, "cost": own / peer, "extra": own - peer}[form]

    @property
    def misses(self):
        if (must := self.aim["must"]) is None:
            return False
        return self.figure < must if self.aim["form"] == "speed" else self.figure > must

    @property
    def title(self):
        own = self.own
        size = "" if own["floats"] == MODELS[own["model"]].sample else f", {_size(own)}"
        return f"{own['model']}, {DOORS[own['door']].title}{size}, {own['in_flight']:,} in flight"

    def name_of(self, peer):
        if peer["stack"] != OWN:
            return peer["stack"]
        if peer["door"] != self.own["door"]:
            return DOORS[peer["door"]].title
        return peer["model"] if peer["model"] != self.own["model"] else f"{peer['in_flight']:,}"

    def cells(self):
        aim = self.aim
        figures = list(self.figures(aim["form"], aim["clock"]))
        result = _FORMS[aim["form"]].format(_number(self.figure)) + _CLOCKS[aim["clock"]]
        if len(figures) > 1:
            low, _, high = statistics.quantiles(figures, method="inclusive")
            result += f" ({_number(low)} to {_number(high)})"
        aims = " / ".join("-" if aim[key] is None else f"{aim[key]:g}" for key in ("must", "goal"))
        aims = "" if aims == "- / -" else aims + ", **missed**" * self.misses
        return [
            self.title,
            _times(self.own),
            self.name_of(self.peer),
            _times(self.peer),
            result,
            aims,
        ]

    def __str__(self):
        sides = [f"{self.name_of(side)} {_times(side)}" for side in self.peers]
        return (
            f"{self.key}: {'  '.join(self.cells()[4:])}  [{_times(self.own)}; {'; '.join(sides)}]"
        )


def _size(side):
    array, *_ = MODELS[side["model"]].inputs(side["floats"]).values()
    if array.dtype == object or array.ndim > 1:
        return f"{len(array):,} rows"
    kib = array.nbytes // 1024
    return f"{kib // 1024} MiB" if kib >= 1024 else f"{kib} KiB"


def _times(side):
    return f"{_number(_median(side, 'wall'))} ({_number(_median(side, 'cpu'))})"


def _markdown(head, lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines])


def _grid(results):
    cells = {}
    for each in results:
        size = "small" if each.own["floats"] == SMALL else "large"
        line = cells.setdefault((each.own["model"], size), {}).setdefault(each.own["door"], [])
        line.append(f"**{_number(each.speed)}**" if each.speed < 1 else _number(each.speed))
    lines = [
        [", ".join(title), *(" / ".join(line.get(door, [])) for door in MATRIX_DOORS)]
        for title, line in cells.items()
    ]
    return _markdown(["Model", *(DOORS[door].title for door in MATRIX_DOORS)], lines)


def measured(records):
    order = {row.key: number for number, row in enumerate(ROWS)}
    known = [each for each in records if "sides" in each and each["key"] in order]
    return [Result(each) for each in sorted(known, key=lambda each: order[each["key"]])]


def tables(results):
    """By name: one for each table of rows."""
    parts = {}
    for name in dict.fromkeys(each.table for each in results):
        chosen = [each for each in results if each.table == name]
        lines = map(Result.cells, chosen)
        parts[name] = _grid(chosen) if name == MATRIX else _markdown(_HEAD, lines)
    return parts


def refreshed(page, parts):
    """A page with each part put between its `<!-- NAME -->` and the next `<!-- end -->`."""

    def replace(match):
        return f"{match[1]}\n{parts[match[2]]}\n\n" if match[2] in parts else match[0]

    return re.sub(r"(<!-- (?!end)(\w+) -->\n).*?(?=<!-- end -->)", replace, page, flags=re.S)


def chart(results):
    """The rows that have a rival, as SVG bars on a logarithmic scale."""
    results = [each for each in results if each.table in _CHARTED]
    step, middle, doubling = 22, 560, 60
    height = step * len(results) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{middle}" y="22" font-weight="bold">Times the speed of the best peer</text>',
    ]
    for number, each in enumerate(results):
        top, width = 36 + number * step, round(math.log2(each.speed) * doubling)
        title = escape(f"{each.title}: {each.name_of(each.peer)}".replace("`", ""))
        bar = f'x="{middle + min(width, 0)}" y="{top}" width="{abs(width)}" height="16"'
        label = _number(each.speed) + _CLOCKS[each.aim["clock"]]
        parts += [
            f'<text x="10" y="{top + 12}">{title}</text>',
            f'<rect {bar} fill="{"#3a76b8" if width >= 0 else "#c8553d"}"/>',
            f'<text x="{middle + max(width, 0) + 6}" y="{top + 12}">{label}</text>',
        ]
    parts += [f'<path d="M{middle} 32V{height - 14}" stroke="#222"/>']
    return "\n".join([*parts, "</svg>\n"])
