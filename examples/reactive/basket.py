from lzreplay_adapters.reactive import Graph, graph_subject
from reaktiv import Computed, Signal


@graph_subject
def basket():
    prices = Signal([])
    total = Computed(lambda: sum(prices()))

    def apply(event):
        prices.set([*prices(), event.payload["cents"]])

    return Graph({"prices": prices, "total": total}, apply)
