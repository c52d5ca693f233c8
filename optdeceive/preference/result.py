"""A result of `preference`, with what can be made from it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optdeceive.core import limits
from optdeceive.core.errors import NoAnswer, quoted
from optdeceive.core.result import Result
from optdeceive.core.settings import UNLIMITED
from optdeceive.preference import measures
from optdeceive.preference.choices import Choices
from optdeceive.preference.observed import Observed
from optdeceive.preference.search import Search

if TYPE_CHECKING:
    from optdeceive.preference.utility import RecoveredUtility


class PreferenceResult(Result):
    """In each method, the subject may be left out if there is only one."""

    problem: Observed

    def subject(self, name: object = None) -> dict[str, Any]:
        """One subject's record."""
        return self.require_solution().solution["subjects"][self.problem.choices.position(name)]

    def choices_of(self, subject: object) -> Choices:
        return self.problem.choices.of_subjects([self.problem.choices.position(subject)])

    def utility(self, subject: object = None) -> "RecoveredUtility":
        """A utility that the choices maximise. It is found and checked now, if it was not among the measures."""
        from optdeceive.preference.utility import RecoveredUtility

        record, choices, names = self.subject(subject), self.choices_of(subject), ("garp", "utility")
        if not record["garp"]:
            cause = f"Subject {quoted(record['subject'])} fails GARP on the observations {record['garp_cycle']}"
            raise NoAnswer("infeasible", f"{cause}, so no utility explains the choices.")
        if "utility" not in record:
            certificate = measures.find(Search(choices, UNLIMITED), names)
            record = measures.check(choices, certificate, names).solution["subjects"][0]
        if (numbers := record["utility"]) is None:
            raise NoAnswer("failed", f"No Afriat numbers for subject {quoted(record['subject'])} passed the check.")
        return RecoveredUtility(choices, np.array(numbers["levels"]), np.array(numbers["multipliers"]))

    def graph(self, subject: object = None) -> Any:
        """The direct revealed preferences as a networkx.DiGraph, whose edges have `ratio` and `strict`."""
        import networkx as nx

        choices, graph = self.choices_of(subject), nx.DiGraph()
        limits.require_within(
            len(choices), limits.GRAPH_NODES, "observations in a graph", "Use the measures' witnesses."
        )
        every, budgets = np.arange(len(choices)), choices.budgets
        graph.add_nodes_from((t, {"quantities": bundle}) for t, bundle in enumerate(budgets.quantities.tolist()))
        for t in every.tolist():
            if not budgets.tabulated:
                graph.nodes[t].update(prices=budgets.prices[t].tolist(), expenditure=float(budgets.spend[t]))
            ratios = choices.ratios(np.array([t]), every)
            worse = np.flatnonzero((ratios <= 1) & (every != t))
            edges = zip(worse.tolist(), ratios[worse].tolist(), strict=True)
            graph.add_edges_from((t, s, {"ratio": ratio, "strict": ratio < 1}) for s, ratio in edges)
        return graph

    def plot(self, figure: Any = None, subject: object = None) -> Any:
        """Plot the panel, or one subject of it."""
        if subject is None:
            return super().plot(figure)
        from optdeceive.preference.plot import draw_subject

        return self._plotted(figure, lambda on: draw_subject(self, subject, on))
