"""The names in `nodes=`, and a warning for each that never ran."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from biaseval.errors import ConfigurationError
from biaseval.text import did_you_mean
from biaseval.tracing.faults import warn
from biaseval.tracing.session import Session

_KEPT_NAMES = 100


class Nodes:
    def __init__(self, wanted: frozenset[str]) -> None:
        self.wanted = wanted
        self._seen: set[str] = set()

    def saw(self, name: str) -> None:
        if name in self.wanted or len(self._seen) < _KEPT_NAMES:
            self._seen.add(name)

    def in_loop(self, session: Session) -> "Nodes":
        """The loop's own tally, since each golden may have a new handler and take a new route."""
        tallies = _tallies.setdefault(session, {})
        tally = tallies.setdefault(self.wanted, new := Nodes(self.wanted))
        if tally is new:
            session.at_close.append(tally.warn_of_unseen)
        return tally

    def warn_of_unseen(self) -> None:
        seen = self._seen.copy()
        for node in sorted(self.wanted - seen) if seen else ():
            hint = did_you_mean(node, seen)
            warn(f"node {node}", f"No node or chain named {node!r} has run.{hint}")


_tallies: WeakKeyDictionary[Session, dict[frozenset[str], Nodes]] = WeakKeyDictionary()


def checked_nodes(nodes: Iterable[str] | None, final_only: bool) -> frozenset[str]:
    if nodes is None:
        return frozenset()
    names = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f'nodes must be names, such as ["writer"], not {nodes!r}.')
    if final_only:
        raise ConfigurationError("Pass either nodes or final_only, or use a handler for each.")
    return frozenset(names)
