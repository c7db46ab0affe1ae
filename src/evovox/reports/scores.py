"""Labels, definitions and a written summary of an `evolve` run's held-out scores."""

from typing import Any, NamedTuple

from evovox.bandwidth.training.evolve import format_score_table, get_fine_tuning_result
from evovox.metrics.intervals import format_interval
from evovox.reports.page import Table


class _ScoreDescription(NamedTuple):
    label: str
    definition: str
    higher_is_better: bool = False


SCORE_DESCRIPTIONS = {
    "objective": _ScoreDescription("Objective", "the spectral error that evolution minimises"),
    "envelope_db": _ScoreDescription(
        "Level error (dB)", "the error of the band levels from 4 to 7.5 kHz"
    ),
    "sibilant_db": _ScoreDescription(
        "Sibilant error (dB)", "the level error in sounds such as s and sh"
    ),
    "hiss_pct": _ScoreDescription(
        "Hiss (%)", "the percentage of speech whose high band is more than 10 dB too loud"
    ),
    "lisp_pct": _ScoreDescription(
        "Lisp (%)", "the percentage of sibilants that are more than 10 dB too quiet"
    ),
    "missing_db": _ScoreDescription(
        "Fullband error (dB)", "the error of the band levels up to 16 kHz"
    ),
    "missing_hiss_pct": _ScoreDescription("Fullband hiss (%)", "the hiss up to 16 kHz"),
    "pesq": _ScoreDescription(
        "PESQ", "similarity to the original, from 1 to 4.6", higher_is_better=True
    ),
    "visqol": _ScoreDescription(
        "ViSQOL", "similarity to the original, from 1 to 5", higher_is_better=True
    ),
}
CONSTRAINT_LABELS = {
    "loudness_db": "Loudness (dB)",
    "level_db": "High-band level (dB)",
    "hiss_db": "High band in speech (dB)",
    "burst_db": "High-band power (dB)",
    "pause_hiss_db": "High band in pauses (dB)",
    "ripple_db": "Spectral ripple (dB)",
    "leak_db": "Added to the received band (dB)",
    "tone_db": "Added to tones (dB)",
} | {name: description.label for name, description in SCORE_DESCRIPTIONS.items()}


def tabulate_held_out_scores(summary: dict[str, Any]) -> Table:
    """Tabulate a run's `summary` with one row per score, so that the table fits a phone screen."""
    (_, *names), rows = format_score_table(summary)
    systems, *columns = zip(*rows, strict=True)
    descriptions = [SCORE_DESCRIPTIONS.get(name, _ScoreDescription(name, "")) for name in names]
    return Table(
        "On held-out speech",
        ["", *systems],
        [[item.label, *cells] for item, cells in zip(descriptions, columns, strict=True)],
        footnotes=[
            f"{label}: {definition}. {'Higher' if higher_is_better else 'Lower'} is better."
            for label, definition, higher_is_better in descriptions
            if definition
        ],
    )


def format_conclusion(summary: dict[str, Any]) -> str:
    """Compare the model with plain resampling in a few sentences; none for an empty `summary`."""
    sentences = []
    if "validation" in summary:
        sentences += _compare_with_resampling(summary["validation"], summary["held_out"])
    if result := get_fine_tuning_result(summary):
        final_score = result.after if result.is_accepted else result.before
        gain = format_interval(result.gain, 3, signed=True)
        has_interval = result.gain["low"] is not None
        interval_label = "95% interval" if has_interval else "the sample supports no interval"
        sentences += [
            f"On {result.example_count} held-out calls ({result.minutes:g} minutes), the judge "
            f"gives this model {final_score:.3g}, and plain resampling {result.resampled:.3g}.",
            f"Evolution changed its score by {gain} ({interval_label}).",
            result.conclusion,
        ]
    return " ".join(sentences)


def _compare_with_resampling(scores: dict[str, Any], speech: dict[str, Any]) -> list[str]:
    baseline = scores["resampled"]
    model = scores["after"]
    name = "envelope_db" if "envelope_db" in model else "missing_db"
    comparison = "beats" if model[name] < baseline[name] else "does not beat"
    speakers = f"{speech['speakers']} speaker{'' if speech['speakers'] == 1 else 's'}"
    sentences = [
        f"The model {comparison} plain resampling: its level error in the missing band is "
        f"{model[name]:.1f} dB, against {baseline[name]:.1f} dB, on held-out speech "
        f"({speech['minutes']:g} minutes by {speakers})."
    ]
    for name in ("pesq", "visqol"):
        if name in model and name in baseline:
            direction = "rises" if model[name] >= baseline[name] else "falls"
            label = SCORE_DESCRIPTIONS[name].label
            sentences.append(f"{label} {direction} from {baseline[name]:.2f} to {model[name]:.2f}.")
    return sentences
