"""The index tensors against loops."""

import doctest

import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg_plugins.models import graph as graph_module
from sgg_plugins.models.graph import Graph
from tests.models import scenes


def test_the_example_in_the_docstring():
    results = doctest.testmod(graph_module)
    assert results.attempted > 0 and results.failed == 0


@given(counts=st.lists(st.integers(0, 5), max_size=4))
def test_every_index_equals_a_loop(counts):
    graph = Graph(counts, scenes.CPU)
    image = [index for index, count in enumerate(counts) for _ in range(count)]
    local = [index for count in counts for index in range(count)]
    pairs = [[i, j] for i, j in scenes.ordered_pairs(len(image)) if image[i] == image[j]]
    assert (graph.image.tolist(), graph.local.tolist(), graph.pairs.tolist()) == (image, local, pairs)
    assert graph.reverse.tolist() == [pairs.index([j, i]) for i, j in pairs]

    numbers = torch.arange(len(pairs))
    assert graph.pair_index(graph.subject, graph.object).equal(numbers)
    assert graph.unrows(graph.rows(numbers)).equal(numbers)
    assert graph.unpad(graph.pad(graph.local)).equal(graph.local)
    incident = torch.full((len(image), 2, graph.size), -1)
    for number, (i, j) in enumerate(pairs):
        incident[i, 0, local[j]] = incident[j, 1, local[i]] = number
        assert set(graph.others[number].nonzero()[:, 0].tolist()) == set(range(counts[image[i]])) - {local[i], local[j]}
    assert graph.incident(numbers, -1).equal(incident)
    assert graph.rows(numbers, -1).equal(incident[:, 0])
