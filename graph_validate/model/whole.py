"""Run the whole model in its own library, and expose more of its tensors until the guilty operators are found.

Exposing a tensor undoes the fusions across it and keeps its buffer from being reused. So a fault that goes away with
all tensors exposed is looked for by leaving ever fewer of them hidden.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from graph_validate.core.results import Finding
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.library_run import LibraryRun
from graph_validate.model.network import Node
from graph_validate.report.preparing import counting
from graph_validate.suite.entry import Entry
from graph_validate.suite.executors import result_of

PIECE = 12  # computing operators in a piece. Few enough for narrow limits, and more than a library fuses
ONLY_WHEN_FUSED = Finding(
    "only-when-fused",
    "Each of these operators is right once its output is exposed: suspect a fusion, or the reuse of a buffer.",
)
SATURATION = Finding(
    "16-bit-saturation",
    "It is right with the library's session.x64quantprecision, so pairs of 8-bit products saturate in 16 bits.",
)

# A function that returns the cases of a dump, for the given operators or else for all.
Judge = Callable[[Dump, "Collection[int] | None"], list[Entry]]


class Outcome(NamedTuple):
    entries: list[Entry]
    story: str  # what was run, and what came of it


def verdict_at(entries: list[Entry], at: int) -> str:
    """Return the verdict of an entry. A pass is stored in the entry, so that it is not judged again."""
    result = entries[at].passed or result_of(entries[at])
    if result.verdict == "pass":
        entries[at] = entries[at]._replace(passed=result)
    return "inconclusive" if result.has("dead-branch") else result.verdict


def _first_failure(entries: list[Entry]) -> Entry | None:
    places = counting("judging case", range(len(entries)))
    return next((entries[at] for at in places if verdict_at(entries, at) == "fail"), None)


class Whole:
    def __init__(self, run: LibraryRun, judge: Judge) -> None:
        self._run, self._network, self._host, self._nodes, self._judge = run, run.network, run.host, run.nodes, judge

    def _hidden(self, pieces: Iterable[Sequence[Node]]) -> set[str]:
        """Return the tensors that are made and read only inside one piece."""
        piece_of = {node.index: number for number, piece in enumerate(pieces) for node in piece}
        made = {key: piece_of[node.index] for node in self._nodes if node.index in piece_of for key in node.outputs}
        leaving = {key for node in self._nodes for key in node.inputs if piece_of.get(node.index) != made.get(key)}
        return made.keys() - leaving - set(self._network.outputs)

    def _cases(self, pieces: Sequence[Sequence[Node]], trial: bool = False) -> list[Entry]:
        """Return the cases of a run with the pieces hidden. A trial judges only the pieces, and only for a failure."""
        with self._run.dumped(self._hidden(pieces)) as dump:
            return self._judge(dump, {node.index for piece in pieces for node in piece} if trial else None)

    def _narrowed(self, piece: Sequence[Node]) -> Sequence[Node]:
        """Return the shortest stretch of the piece that still fails while its tensors are hidden."""
        for from_front in (True, False):
            passing, failing = 0, len(piece)
            while failing - passing > 1:
                middle = (passing + failing) // 2
                if _first_failure(self._cases([piece[:middle] if from_front else piece[-middle:]], trial=True)):
                    failing = middle
                else:
                    passing = middle
            piece = piece[:failing] if from_front else piece[-failing:]
        return piece

    def _pieces(self) -> list[list[Node]]:
        """Cut the operators into pieces, preferably before a convolution or a product, where a fused kernel starts."""
        pieces: list[list[Node]] = [[]]
        for node in self._nodes:
            count, kind = sum(each.index in self._network.computing for each in pieces[-1]), node.kind.upper()
            starts = any(word in kind for word in ("CONV", "MATMUL", "GEMM", "FULLY")) and node.kind != "MatMulInteger"
            if count >= (PIECE if starts else 2 * PIECE):
                pieces.append([])
            pieces[-1].append(node)
        return pieces

    def search(self) -> Outcome:
        as_it_is, exposed = self._cases([self._nodes]), self._cases([])
        verdicts = {verdict_at(as_it_is, at) for at in range(len(as_it_is))}
        if verdicts <= {"pass"}:
            return Outcome(exposed, "Its outputs are right. Each operator is judged too, with all tensors exposed.")
        wrong = "Its outputs are wrong" if "fail" in verdicts else "Its outputs alone prove too little"
        if _first_failure(exposed):
            return Outcome(exposed, f"{wrong}. Each operator is judged with all tensors exposed.")
        pieces = self._pieces()
        if guilty := _first_failure(self._cases(pieces, trial=True)):
            piece = next(
                each for each in pieces if guilty.place and guilty.place.operator in [node.index for node in each]
            )
        elif "fail" in verdicts:
            piece = self._nodes
        else:
            return Outcome(exposed, f"{wrong}. It is right in short pieces, and with all tensors exposed.")
        narrowed = self._cases([stretch := self._narrowed(piece)])
        # A fault of the memory plan may come and go as the plan changes.
        entries = narrowed if _first_failure(narrowed) else self._cases(pieces) if guilty else as_it_is
        story = f"{wrong}, and each operator is right with all tensors exposed. A group fails while its own are hidden."
        findings = ONLY_WHEN_FUSED, *([SATURATION] if self._is_right_without_saturation(stretch) else [])
        return Outcome(
            [each._replace(in_model=each.in_model and each.in_model._replace(if_wrong=findings)) for each in entries],
            story,
        )

    def _is_right_without_saturation(self, stretch: Sequence[Node]) -> bool:
        if not _first_failure(self._cases([stretch], trial=True)) or not self._host.set_up("avoid_saturation", True):
            return False
        right = not _first_failure(self._cases([stretch], trial=True))
        self._host.set_up("avoid_saturation", False)
        return right
