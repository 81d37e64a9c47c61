"""Make a subject of a `lazily` or `reaktiv` graph, by labelling its cells.

Not checked: cells with no label, the order in which effects run and how often, and exceptions in
effects that the library swallows. What an effect does counts only where it reaches a labelled cell.
"""

from lzreplay_adapters.reactive.subject import Graph, graph_subject

__all__ = ["Graph", "graph_subject"]
