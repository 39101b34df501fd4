"""An experiment's results as CSV and JSON."""

import csv
import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from coachable.experiments.analysis import SCORE_METRICS
from coachable.experiments.metrics import RunMetrics
from coachable.experiments.results import FigureResult, Results
from coachable.experiments.statistics import CONFIDENCE, Estimate
from coachable.runs.directory import get_versions
from coachable.storage.migrations import FORMAT_VERSION

type _Row = dict[str, Any]

JSON_FILE = "results.json"
TABLE_NAMES = ("summary", "runs", "curves")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def export_csv_files(results: Results) -> dict[str, bytes]:
    """Return the tables by file name. `inf` means never, and an empty cell does not apply."""
    tables: dict[str, list[_Row]] = {name: [] for name in TABLE_NAMES}
    for title, figure in results.findings.items():
        tables["summary"] += [{"figure": title} | row for row in _build_summary_rows(figure)]
        tables["runs"] += [{"figure": title} | row for row in _build_run_rows(figure, results)]
        tables["curves"] += [{"figure": title} | row for row in _build_curve_rows(figure)]
    if overview := results.overview:
        rows = [dict(zip(overview.headings, row, strict=True)) for row in overview.rows]
        tables[overview.title.lower()] = rows
    return {f"{name}.csv": _format_csv(rows) for name, rows in tables.items()}


def export_json(results: Results, file_names: Sequence[str]) -> bytes:
    """Return the summary, the runs and the metric configuration. `inf` and NaN become null."""
    contents = {
        "format": FORMAT_VERSION,
        "title": results.design.title,
        "command": results.command,
        "versions": get_versions(),
        "confidence": CONFIDENCE,
        "figures": [
            {
                "title": figure.title,
                "baseline": figure.comparison.baseline,
                **asdict(figure.comparison.metric_config),
                "warnings": figure.warnings,
                "conditions": list(map(_replace_non_finite, _build_summary_rows(figure))),
                "runs": list(map(_replace_non_finite, _build_run_rows(figure, results))),
            }
            for figure in results.findings.values()
        ],
        "failures": [failure._asdict() for failure in results.failures],
        "files": file_names,
    }
    return json.dumps(contents, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _build_summary_rows(figure: FigureResult) -> Iterator[_Row]:
    verdicts = {verdict.condition: str(verdict) for verdict in figure.verdicts}
    for name, standing in figure.comparison.standings.items():
        contrast = figure.comparison.contrasts.get(name)
        row: _Row = {"condition": name, "run_count": len(standing.runs)}
        row["reached_count"] = standing.reached_count
        for metric in RunMetrics._fields:
            row |= _build_columns(metric, standing.estimates.get(metric))
        for metric in SCORE_METRICS:
            row |= _build_columns(f"{metric}_gain", contrast.gains[metric] if contrast else None)
        for side in ("ahead", "behind"):
            interval = getattr(contrast, side, None) or (None, None)
            row[f"{side}_from"], row[f"{side}_until"] = interval
        row |= {key: getattr(contrast, key, None) for key in ("p_area", "p_final", "outcome")}
        row |= _build_columns("deployed", standing.estimates.get("deployed"))
        row["deployed_outcome"] = getattr(contrast, "deployed_outcome", None)
        yield row | {"verdict": verdicts.get(name)}


def _build_run_rows(figure: FigureResult, results: Results) -> Iterator[_Row]:
    for name, standing in figure.comparison.standings.items():
        for run, metrics in zip(results.runs[name], standing.runs, strict=True):
            seeds = {"seed": run.seed, "source_seed": run.source and run.source.source.seed}
            yield {"condition": name, **seeds, **metrics._asdict(), "directory": run.directory}


def _build_curve_rows(figure: FigureResult) -> Iterator[_Row]:
    config = figure.comparison.metric_config
    for name, standing in figure.comparison.standings.items():
        labels = {"condition": name, "measure": config.measure, "axis": config.axis}
        for point, mean, low, high in zip(config.points, *standing.band, strict=True):
            yield labels | {"x": int(point), "mean": mean, "low": low, "high": high}


def _build_columns(name: str, estimate: Estimate | None) -> _Row:
    value, low, high = estimate or (None, None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _replace_non_finite(row: _Row) -> _Row:
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in row.items()
    }


def _format_csv(rows: Sequence[_Row]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(rows[0] if rows else ())
    writer.writerows(map(_format_cell, row.values()) for row in rows)
    return buffer.getvalue().encode()


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"  # A spreadsheet would evaluate the text as a formula.
    return value
