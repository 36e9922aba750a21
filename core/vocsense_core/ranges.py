"""A set of integers kept as ranges, which stays small however many records it covers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Ranges:
    def __init__(self, edges: Iterable[int] = ()) -> None:
        self.edges = list(edges)  # ascending: start, stop, start, stop...

    def __iter__(self) -> Iterator[range]:
        return map(range, self.edges[::2], self.edges[1::2], strict=True)

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.edges, number) % 2 == 1

    def add(self, span: range) -> None:
        self._set(span, inside=True)

    def gain(self, span: range) -> Iterable[range]:
        """Add `span`, and return its parts that were new."""
        if self.edges and self.edges[-1] == span.start:  # nearly always, for a stream's records
            self.edges[-1] = span.stop
            return (span,)
        new = Ranges([span.start, span.stop] if span else []).without(self)
        self.add(span)
        return new

    def remove(self, span: range) -> None:
        self._set(span, inside=False)

    def without(self, spans: Iterable[range]) -> Ranges:
        rest = Ranges(self.edges)
        for span in spans:
            rest.remove(span)
        return rest

    def _set(self, span: range, *, inside: bool) -> None:
        if span:
            low, high = bisect_left(self.edges, span.start), bisect_right(self.edges, span.stop)
            ends = ((span.start, low), (span.stop, high))
            self.edges[low:high] = [edge for edge, place in ends if place % 2 != inside]
