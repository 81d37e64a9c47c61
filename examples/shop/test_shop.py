from shop import Order, Shop


def test_pricing():
    shop = Shop()
    for cents, tax in [(1050, 199), (200, 38)]:
        order = Order()
        order.price(cents)
        shop.save(order)
        assert order.tax == tax
