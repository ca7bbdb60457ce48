"""One verdict from the runs of a case at several vector lengths."""

from collections.abc import Iterable, Sequence

from graph_validate.core.results import Finding
from graph_validate.verify.tally import Tally

# A kernel may decline a length, as it may decline any special data.
_WORST_FIRST = "fail", "error", "inconclusive", "pass", "unsupported"


def _in_words(tallies: Iterable[Tally]) -> str:
    lengths = sorted((bits for tally in tallies for bits in tally.ran.vector_bits), key=lambda bits: [*bits.values()])
    *first, last = ("/".join(map(str, bits.values())) for bits in lengths)
    return f"{'/'.join(lengths[0]).upper()} vectors of {' and '.join(filter(None, (', '.join(first), last)))} bits"


def combined(tallies: Sequence[Tally]) -> Tally:
    """Return the tally with the worst verdict, plus what the others add. The first is that of the user's own device."""
    worst, ran = min(tallies, key=lambda tally: _WORST_FIRST.index(tally.verdict)), tallies[0].ran
    passed, failed, declined = (
        [tally for tally in tallies if tally.verdict == verdict and tally.ran.vector_bits]
        for verdict in ("pass", "fail", "unsupported")
    )
    if passed and failed:
        message = f"The kernel is right with {_in_words(passed)}, and wrong with {_in_words(failed)}."
        advice = f"To run only the first that fails, use --device {worst.case.params.run.device}."
        worst.note(Finding("vector-length", f"{message} {advice}" if worst is not tallies[0] else message))
    if declined and worst.verdict == "pass":
        worst.not_tried(_in_words(declined), declined[0].reason)
    worst.ran = ran._replace(
        device=f"{ran.device}, with {_in_words(tallies)}",
        vector_bits=tuple(bits for tally in tallies for bits in tally.ran.vector_bits),
    )
    return worst
