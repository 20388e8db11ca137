"""Typed functions: dataclasses, dates, decimals, cursors and ids that fail."""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal
from statistics import median
from typing import Annotated, Literal

import msgspec

from actlet import ActionError, action
from support import READ

RENDERER = "v3"

Status = Literal["open", "shipped", "cancelled"]
Country = Literal["DE", "FR", "JP", "US"]


@dataclass
class Customer:
    id: str
    name: str
    country: Country
    email: str | None


@dataclass
class Line:
    sku: str
    quantity: int
    unit_price: Decimal


@dataclass
class Order:
    """Amounts are in US dollars. An order's total is quantity times unit price over its lines."""

    id: int
    customer_id: str
    placed_on: date
    status: Status
    lines: list[Line]


@dataclass
class OrderPage:
    orders: list[Order]
    next_cursor: str | None


@dataclass
class Product:
    sku: str
    name: str
    category: str
    in_stock: int


@dataclass
class Shipment:
    carrier: str
    shipped_on: date
    delivered_on: date | None


_random = random.Random(11)
CUSTOMERS = {
    f"c{n}": Customer(
        f"c{n}",
        f"{_random.choice(['Alder', 'Birch', 'Cedar', 'Émile'])} Trading {n}",
        _random.choice(["DE", "FR", "JP", "US"]),
        f"buyer{n}@{_random.choice(['example.com', 'Example.com', 'example.org'])}"
        if n % 6
        else None,
    )
    for n in range(1, 41)
}
PRODUCTS = {
    f"SKU-{n:03}": Product(
        f"SKU-{n:03}",
        f"Part {n}",
        _random.choice(["garden", "kitchen", "office", "tools"]),
        _random.randrange(120),
    )
    for n in range(25)
}
ORDERS = [
    Order(
        1000 + n,
        _random.choice([*CUSTOMERS][:37]),
        date(2025, 1, 1) + timedelta(_random.randrange(365)),
        _random.choice(["open", "shipped", "shipped", "shipped", "cancelled"]),
        [
            Line(sku, _random.randrange(1, 9), Decimal(_random.randrange(199, 19999)).scaleb(-2))
            for sku in _random.sample([*PRODUCTS], _random.randrange(1, 4))
        ],
    )
    for n in range(620)
]
SHIPMENTS = {
    order.id: Shipment(
        _random.choice(["dhl", "post", "ups"]),
        (sent := order.placed_on + timedelta(_random.randrange(4))),
        sent + timedelta(_random.randrange(1, 12)) if order.id % 13 else None,
    )
    for order in ORDERS
    if order.status == "shipped" and order.id % 29
}
LIMITS = {key: Decimal(_random.randrange(5, 40) * 100) for key in CUSTOMERS if key[-1] != "7"}


def _rate(day):
    return Decimal(9000 + day.toordinal() * 37 % 700).scaleb(-4)


@action(**READ)
async def list_customers(country: Country | None = None) -> list[Customer]:
    """All customers, or those of one country."""
    return [c for c in CUSTOMERS.values() if country in (None, c.country)]


@action(**READ)
async def get_credit_limit(customer_id: str) -> Decimal:
    """A customer's credit limit in US dollars. Fails if the customer has no credit file."""
    if customer_id not in LIMITS:
        raise ActionError(f"No credit file for {customer_id}.")
    return LIMITS[customer_id]


@action(**READ)
def list_orders(
    customer_id: str | None = None,
    status: Status | None = None,
    placed_from: date | None = None,
    placed_before: date | None = None,
    cursor: str | None = None,
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 50,
) -> OrderPage:
    """One page of orders, by id.

    Args:
        placed_from: The first day, included.
        placed_before: The day after the last.
        cursor: The `next_cursor` of the page before.
    """
    found = [
        o
        for o in ORDERS
        if customer_id in (None, o.customer_id)
        and status in (None, o.status)
        and (placed_from or date.min) <= o.placed_on < (placed_before or date.max)
    ]
    end = int(cursor or "0", 16) + limit
    return OrderPage(found[end - limit : end], f"{end:x}" if end < len(found) else None)


@action(**READ)
async def get_product(sku: str) -> Product:
    """Look up one product."""
    if sku not in PRODUCTS:
        raise ActionError(f"Unknown SKU {sku}.")
    return PRODUCTS[sku]


@action(**READ)
async def get_shipment(order_id: int) -> Shipment:
    """The shipment of a shipped order. Fails if the carrier has lost the record."""
    if order_id not in SHIPMENTS:
        raise ActionError(f"No shipment for order {order_id}.")
    return SHIPMENTS[order_id]


@action(side_effect_level="read", replay_safe=True)
async def euro_rate(on: date) -> Decimal:
    """Euros for one US dollar on a day."""
    return _rate(on)


@action
async def cancel_order(order_id: int) -> None:
    """Cancel an open order."""
    raise ActionError("The shop is read-only today.")


ACTIONS = [
    list_customers,
    get_credit_limit,
    list_orders,
    get_product,
    get_shipment,
    euro_rate,
    cancel_order,
]
EXAMPLES = {
    "list_customers": {"country": "DE"},
    "get_credit_limit": {"customer_id": "c1"},
    "list_orders": {"placed_from": "2025-03-01", "cursor": "32"},
    "get_product": {"sku": "SKU-001"},
    "get_shipment": {"order_id": min(SHIPMENTS)},
    "euro_rate": {"on": "2025-03-01"},
}


def _total(*orders):
    return sum(line.quantity * line.unit_price for o in orders for line in o.lines)


def _sums(pairs):
    sums = Counter()
    for key, amount in pairs:
        sums[key] += amount
    return sums


def tasks():
    shipped = [o for o in ORDERS if o.status == "shipped"]
    unsent = [o for o in ORDERS if o.status == "open"]
    yield (
        "How many orders are there in each status? Return an object from status to count.",
        dict(Counter(o.status for o in ORDERS)),
    )
    yield (
        "What is the total of all shipped orders placed in March 2025? Return a string with two "
        "decimals and no separators or currency sign.",
        str(_total(*(o for o in shipped if o.placed_on.month == 3))),
    )
    spent = _sums((o.customer_id, _total(o)) for o in shipped)
    yield (
        "Who are our three best customers by the total of their shipped orders? Return a list of "
        '{"name", "total"}, best first, each total as a string with two decimals.',
        [{"name": CUSTOMERS[key].name, "total": str(sum_)} for key, sum_ in spent.most_common(3)],
    )
    owed = _sums((o.customer_id, _total(o)) for o in unsent)
    yield (
        "Which customers' open orders add up to more than their credit limit? Return "
        '{"over": [ids], "unknown": [ids]}, each sorted as strings; "unknown" lists every '
        "customer, with or without orders, whose limit cannot be fetched.",
        {
            "over": sorted(key for key, limit in LIMITS.items() if owed[key] > limit),
            "unknown": sorted(CUSTOMERS.keys() - LIMITS.keys()),
        },
    )
    yield (
        "Which customers have never placed an order? Return their ids as a sorted list.",
        sorted(CUSTOMERS.keys() - {o.customer_id for o in ORDERS}),
    )
    yield (
        "How many units did we ship in each product category? Return an object from category to "
        "units.",
        dict(_sums((PRODUCTS[x.sku].category, x.quantity) for o in shipped for x in o.lines)),
    )
    arrived = [s for s in SHIPMENTS.values() if s.delivered_on]
    yield (
        "For each carrier, what is the median number of days from shipping to delivery? Skip "
        "shipments that are undelivered or cannot be fetched. Return an object from carrier to "
        "number.",
        {
            name: median((s.delivered_on - s.shipped_on).days for s in arrived if s.carrier == name)
            for name in ("dhl", "post", "ups")
        },
    )
    needed = _sums((x.sku, x.quantity) for o in unsent for x in o.lines)
    yield (
        "For which products do open orders need more units than are in stock? Return an object "
        "from SKU to the shortfall.",
        {k: n - PRODUCTS[k].in_stock for k, n in needed.items() if n > PRODUCTS[k].in_stock},
    )
    euros = (
        (_total(o) * _rate(o.placed_on)).quantize(Decimal("0.01"), ROUND_HALF_UP)
        for o in shipped
        if CUSTOMERS[o.customer_id].country == "FR"
    )
    yield (
        "What did French customers spend on shipped orders, in euros? Convert each order at the "
        "rate of the day it was placed, round it half up to cents, then add. Return a string with "
        "two decimals.",
        str(sum(euros)),
    )
    yield (
        "Count our customers by email domain, ignoring case. Return an object from lower-case "
        'domain to count, with those who have no email under "none".',
        dict(Counter((c.email or "@none").split("@")[1].lower() for c in CUSTOMERS.values())),
    )
    weeks = _sums((o.placed_on.strftime("%G-W%V"), _total(o)) for o in shipped + unsent)
    [(week, amount)] = weeks.most_common(1)
    yield (
        "Leaving out cancelled orders, which ISO week had the highest order total? Return "
        '{"week": like "2025-W07", "total": a string with two decimals}.',
        {"week": week, "total": str(amount)},
    )
    yield (
        "Which shipped orders placed in the second half of 2025 have a shipment record that cannot "
        "be fetched? Return their ids as a sorted list of integers.",
        [o.id for o in shipped if o.placed_on.month > 6 and o.id not in SHIPMENTS],
    )
