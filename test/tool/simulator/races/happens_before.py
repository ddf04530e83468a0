"""Races by brute force: a graph of everything that was launched, and sets of elements.

It shares nothing with the detector: no clocks, no ranges, and it forgets nothing.
"""

import collections


class Model:
    def __init__(self):
        self.parents = [set()]
        self.host = 0
        self.tails = collections.defaultdict(int)  # each stream's last node
        self.accesses = collections.defaultdict(list)  # by tensor: node, elements, whether written
        self.freed = collections.defaultdict(list)  # by the stream that owned the memory

    def node(self, *parents):
        self.parents.append(set(parents))
        return len(self.parents) - 1

    def ancestors(self, *nodes):
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self.parents[node]
        return found

    def launch(self, stream, *after):
        self.tails[stream] = self.node(self.tails[stream], self.host, *after)
        return self.tails[stream]

    def host_waits(self, *nodes):
        self.host = self.node(self.host, *nodes)

    def races(self, node, tensor, elements, is_write):
        before = self.ancestors(node)
        found = any(
            other not in before and elements & theirs and (is_write or was_written)
            for other, theirs, was_written in self.accesses[tensor]
        )
        self.accesses[tensor].append((node, elements, is_write))
        return found

    def free(self, tensor, owner, recorded):
        awaited = self.ancestors(*(self.tails[stream] for stream in recorded))
        self.freed[owner] += [node for node, _, _ in self.accesses[tensor] if node not in awaited]

    def reuses_too_early(self, node, stream):
        return not set(self.freed[stream]) <= self.ancestors(node)
