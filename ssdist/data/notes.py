"""The notes under a summary that say what was done to the data."""

from collections import defaultdict

from ssdist.data.columns import PreprocessingCounts
from ssdist.data.values import MAX_EXAMPLE_COUNT, shorten_text

_MAX_NOTES_PER_ACTION = 4
_NOTE_TEMPLATES = {
    "missing": "{name}: {count:,} missing values were filled and flagged.",
    "unseen": "{name}: {count:,} rows have levels without labels ({levels}).",
    "respelled": "{name}: {levels} read as the labeled rows spell it.",
    "weightless": "{name}: {count:,} rows of weight 0 count only as sampled units.",
    "blank": "{count:,} wholly blank rows were ignored.",
    "partial": "{count:,} rows have only some of {name}, and count as unlabeled.",
}


def describe_counts(counts: PreprocessingCounts) -> list[str]:
    """A note for each action and column."""
    by_action: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for action, name, level in counts:
        if action in _NOTE_TEMPLATES:
            by_action[action].setdefault(name, []).append(level)
    notes = []
    for action, levels_by_name in by_action.items():
        notes += truncate_notes(
            [
                _NOTE_TEMPLATES[action].format(
                    name=name,
                    count=sum(counts[action, name, level] for level in levels),
                    levels=", ".join(map(shorten_text, levels[:MAX_EXAMPLE_COUNT])),
                )
                for name, levels in levels_by_name.items()
            ]
        )
    return notes


def truncate_notes(notes: list[str]) -> list[str]:
    """Keep the summary short when many columns need the same note."""
    omitted_count = len(notes) - _MAX_NOTES_PER_ACTION
    if omitted_count <= 1:
        return notes
    return [*notes[:_MAX_NOTES_PER_ACTION], f"Likewise for {omitted_count:,} more columns."]
