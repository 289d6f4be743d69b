"""The compiled loops of a minimum cut through a grid, by pushing and relabelling (Goldberg and Tarjan, 1988).

Each node has a surplus, which it pushes along edges towards the nodes that lack something. A node's height
is its distance from those, in edges with room left. A height of `nodes` means that none can be reached.
`two_pi.py` prepares the arguments, and answers for their sizes.
"""

from typing import Any

from labctl.optics.fused.lanes import inlined


@inlined
def _measure_heights(
    room: Any, surplus: Any, offsets: Any, heights: Any, queue: Any, nodes: int, directions: int
) -> None:
    """Sets the exact heights, by a breadth-first search from the nodes that lack something."""
    found = 0
    for node in range(nodes):
        heights[node] = nodes
        if surplus[node] < 0:
            heights[node] = 0
            queue[found] = node
            found += 1
    searched = 0
    while searched < found:
        node = queue[searched]
        searched += 1
        for direction in range(directions):
            behind = node - offsets[direction]
            if heights[behind] == nodes and room[behind * directions + direction] > 0:
                heights[behind] = heights[node] + 1
                queue[found] = behind
                found += 1


@inlined
def _push_downhill(
    room: Any, surplus: Any, offsets: Any, heights: Any, queue: Any, nodes: int, directions: int, waiting: int
) -> None:
    """Visits the `waiting` nodes at the start of `queue`, and those that their pushes give a surplus.

    It stops after `nodes` visits, since the heights are by then worth measuring afresh.
    """
    # The queue is a ring, which holds each node at most once.
    front = 0
    for _ in range(nodes):
        if not waiting:
            break
        node = queue[front % nodes]
        front += 1
        waiting -= 1
        while surplus[node] > 0 and heights[node] < nodes:
            new_height = nodes
            for direction in range(directions):
                edge = node * directions + direction
                ahead = node + offsets[direction]
                if room[edge] <= 0:
                    continue
                if heights[ahead] >= heights[node]:
                    new_height = min(new_height, heights[ahead] + 1)
                    continue
                pushed = min(surplus[node], room[edge])
                if surplus[ahead] <= 0 < surplus[ahead] + pushed:
                    queue[(front + waiting) % nodes] = ahead
                    waiting += 1
                surplus[node] -= pushed
                surplus[ahead] += pushed
                room[edge] -= pushed
                room[ahead * directions + (direction ^ 1)] += pushed
                if not surplus[node]:
                    break
            if surplus[node]:
                heights[node] = new_height


def cut_grid(
    room: Any, surplus: Any, offsets: Any, heights: Any, queue: Any, nodes: int, directions: int
) -> None:
    """Moves all the `surplus` that it can. Nodes whose `heights` end below `nodes` are one side of the cut.

    Args:
        room: The (nodes, directions) capacity of each edge that leaves a node. It is used up.
        surplus: What each node has to give or, if negative, lacks. A border around the grid must have
            neither this nor edges.
        offsets: What to add to a node's number to go in each direction. Directions 0 and 1 are opposite, as
            are 2 and 3, and so on.
        heights: Receives each node's height.
        queue: Working memory, with one number for each node.
        nodes: The number of nodes, with the border.
        directions: The number of directions.
    """
    while True:
        _measure_heights(room, surplus, offsets, heights, queue, nodes, directions)
        waiting = 0
        for node in range(nodes):
            if surplus[node] > 0 and heights[node] < nodes:
                queue[waiting] = node
                waiting += 1
        if not waiting:
            return
        _push_downhill(room, surplus, offsets, heights, queue, nodes, directions, waiting)
