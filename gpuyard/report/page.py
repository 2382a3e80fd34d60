"""One HTML page that needs no other file and no network."""

import base64
import hashlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from gpuyard import __version__, wording
from gpuyard.client.listener import Listener
from gpuyard.errors import Refused
from gpuyard.plan.settings import settings_of
from gpuyard.report import chart
from gpuyard.report.chart import Chart, Line, lay_out
from gpuyard.report.gather import MAX_GPU_RANKS, Details, NamedRuns, details_of
from gpuyard.report.ranking import Goal, Standing, has_best_values, rank
from gpuyard.report.savings import savings_of
from gpuyard.report.series import Series
from gpuyard.runs.state import shown_state
from gpuyard.wording import printable

MAX_DETAILED = 10  # runs; the style sheet has as many colours
MAX_CHARTS = 24
MAX_ARTIFACTS = 50

_FILES = Path(__file__).with_name("files")


def write_report(found: NamedRuns, goal: Goal | None, path: Path, listener: Listener) -> None:
    if path.is_dir():
        raise Refused(f"{path} is a folder.", next_step="Give --out a file, such as report.html.")
    standings, details = rank(found.plans, found.states, goal), {}
    for standing in standings[:MAX_DETAILED]:
        listener.phase(f"Reading {standing.plan.id}")
        details[standing.plan.id] = details_of(found.shares[standing.plan.id], standing.state)
    page = render(found.id or wording.count(len(standings), "run"), goal, standings, details)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.", next_step="Choose another file with --out.") from error


def render(title: str, goal: Goal | None, standings: Sequence[Standing], details: Mapping[str, Details]) -> str:
    """The page's policy lets only its own script run, and lets nothing be loaded."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FILES),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": wording.duration, "size": wording.size, "metric": wording.metric}
    templates.filters |= {"shown": shown_state}
    templates.globals |= {"frame": chart, "settings_of": settings_of, "gpu_charts": _gpu_charts, "cost": _cost}
    templates.globals |= {"MAX_ARTIFACTS": MAX_ARTIFACTS, "MAX_GPU_RANKS": MAX_GPU_RANKS}
    script = (_FILES / "hover.js").read_text(encoding="utf-8")
    charts = _metric_charts(details, goal)
    return templates.get_template("page.html").render(
        title=title,
        goal=goal,
        standings=standings,
        has_best=has_best_values(standings),
        savings=savings_of([one.state for one in standings]),
        details=details,
        charts=charts[:MAX_CHARTS],
        uncharted=[one.title for one in charts[MAX_CHARTS:]],
        longest_s=max(sum(phase.length_s for phase in one.phases) for one in details.values()) or 1,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        written_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    )


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _cost(standings: Sequence[Standing]) -> str:
    """What nodes have booked to the runs. Until they have, the planned price for the time that was run."""
    states = [one.state for one in standings if one.state.cost or one.state.usd_per_hour]
    total = sum(one.cost.usd if one.cost else one.usd_per_hour * one.ran_s / 3600 for one in states)
    return f"{total:,.2f} USD" if states else "no price"


def _metric_charts(details: Mapping[str, Details], goal: Goal | None) -> list[Chart]:
    """A metric that no run reported twice has no curve. It stands among the last values."""
    grouped: dict[tuple[str, str], list[tuple[Line, Series]]] = {}
    for colour, (run, one) in enumerate(details.items()):
        for name, curve in one.curves.items():
            for attempt, series in curve.attempts.items():
                label = f"{run}, attempt {attempt}" if len(curve.attempts) > 1 else run
                line = Line(label, colour, series.points, superseded=attempt < max(curve.attempts))
                grouped.setdefault((name, curve.axis), []).append((line, series))
    charts = []
    for (name, axis), lines in grouped.items():
        if any(series.count + series.not_finite > 1 for _, series in lines):
            lost = sum(series.not_finite for _, series in lines)
            notes = [f"{wording.count(lost, 'value')} not finite"] if lost else []
            if any(line.superseded for line, _ in lines):
                notes.append("dashed: earlier attempts")
            charts.append(lay_out(name, axis, [line for line, _ in lines], "; ".join(notes)))
    return sorted(charts, key=lambda one: not goal or one.title != goal.metric)


def _gpu_charts(details: Details) -> list[Chart]:
    longest_s = max((series.points[-1][0] for series in details.gpu_memory.values()), default=0)
    unit, unit_s = ("hours", 3600) if longest_s > 3 * 3600 else ("minutes", 60) if longest_s > 180 else ("seconds", 1)

    def lines(gpus: Mapping[str, Series]) -> list[Line]:
        return [
            Line(gpu, index % MAX_DETAILED, [(at_s / unit_s, value) for at_s, value in series.points])
            for index, (gpu, series) in enumerate(gpus.items())
        ]

    kinds = [("GPU busy, %", details.gpu_busy, [0, 100]), ("GPU memory, GiB", details.gpu_memory, [0])]
    return [lay_out(title, unit, lines(gpus), y_spans=spans) for title, gpus, spans in kinds if gpus]
