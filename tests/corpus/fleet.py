"""pydantic models under the compact renderer: time zones, offsets, CSV text and dead sensors."""

import csv
import io
import math
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import combinations, pairwise
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, BaseModel, Field

from actlet import ActionError, action
from support import READ

RENDERER = "compact"


class Depot(BaseModel):
    code: str
    time_zone: str = Field(description="An IANA name.")
    position: tuple[float, float] = Field(description="Latitude and longitude, in degrees.")


class Vehicle(BaseModel):
    id: str
    depot: str = Field(description="The code of its home depot.")
    kind: Literal["van", "truck"]
    serviced_on: date | None = Field(description="Its last service, if it has had one.")


class Trip(BaseModel):
    id: int
    vehicle_id: str
    driver: str
    started_at: datetime
    ended_at: datetime
    metres: int


class TripPage(BaseModel):
    trips: list[Trip]
    has_more: bool


class Reading(BaseModel):
    at: datetime
    celsius: float | None = Field(description="None if the sensor gave no value.")


_random = random.Random(37)
_START = datetime(2025, 3, 1, tzinfo=UTC)
DEPOTS = {
    code: Depot(code=code, time_zone=zone, position=position)
    for code, zone, position in [
        ("BER", "Europe/Berlin", (52.52, 13.40)),
        ("NYC", "America/New_York", (40.71, -74.01)),
        ("DEL", "Asia/Kolkata", (28.61, 77.21)),
        ("SYD", "Australia/Sydney", (-33.87, 151.21)),
    ]
}
VEHICLES = {
    f"V{n:02}": Vehicle(
        id=f"V{n:02}",
        depot=[*DEPOTS][n % 4],
        kind=_random.choice(["van", "truck"]),
        serviced_on=date(2024, 6, 1) + timedelta(_random.randrange(270)) if n % 7 else None,
    )
    for n in range(1, 19)
}
TRIPS = [
    Trip(
        id=n,
        vehicle_id=_random.choice([*VEHICLES]),
        driver=f"D{_random.randrange(1, 31):02}",
        started_at=(start := _START + timedelta(minutes=n * 97 + _random.randrange(90))),
        ended_at=start + timedelta(minutes=_random.randrange(20, 300)),
        metres=_random.randrange(3000, 240_000),
    )
    for n in range(1, 801)
]
FUEL = [
    (
        f"2025-{month:02}-{_random.randrange(1, 29):02}",
        _random.choice([*VEHICLES]),
        _random.choice(["Nord, Ring 4", 'The "Halt"', "Südtank"]),
        Decimal(_random.randrange(200, 900)).scaleb(-1),
        Decimal(_random.randrange(3000, 16000)).scaleb(-2),
    )
    for month in (3, 4)
    for _ in range(150)
]
READINGS = {
    key: [
        Reading(
            at=_START + timedelta(hours=hour),
            celsius=None if _random.random() < 0.1 else _random.randrange(10, 84 + n) / 10,
        )
        for hour in range(48)
    ]
    for n, key in enumerate(VEHICLES)
    if n % 5 != 2
}


@action(**READ)
async def list_depots() -> list[Depot]:
    """Every depot."""
    return [*DEPOTS.values()]


@action(**READ)
async def list_vehicles(depot: str | None = None) -> dict[str, Vehicle]:
    """Vehicles by id: all, or those of one depot."""
    return {key: v for key, v in VEHICLES.items() if depot in (None, v.depot)}


@action(**READ)
async def list_trips(
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    offset: Annotated[int, Field(ge=0)] = 0,
    limit: Annotated[int, Field(ge=1, le=200)] = 100,
) -> TripPage:
    """Trips in the order that they started, with times in UTC.

    Args:
        since: Only trips that started at or after this.
        until: Only trips that started before this.
    """
    found = [
        t
        for t in TRIPS
        if (not since or t.started_at >= since) and (not until or t.started_at < until)
    ]
    return TripPage(trips=found[offset : offset + limit], has_more=offset + limit < len(found))


@action(**READ)
def export_fuel(month: Annotated[str, Field(pattern=r"^\d{4}-\d{2}$")]) -> str:
    """A month's fuel purchases as CSV, with the header day,vehicle,station,litres,cost."""
    text = io.StringIO()
    rows = [row for row in FUEL if row[0].startswith(month)]
    csv.writer(text).writerows([("day", "vehicle", "station", "litres", "cost"), *rows])
    return text.getvalue()


@action(**READ)
async def cargo_temperatures(vehicle_id: str) -> list[Reading]:
    """A vehicle's hourly cargo temperatures, oldest first. Fails if its sensor is offline."""
    if vehicle_id not in READINGS:
        raise ActionError("The sensor is offline.")
    return READINGS[vehicle_id]


ACTIONS = [list_depots, list_vehicles, list_trips, export_fuel, cargo_temperatures]
EXAMPLES = {
    "list_depots": {},
    "list_vehicles": {"depot": "BER"},
    "list_trips": {"since": "2025-03-09T00:00:00-05:00", "offset": 100},
    "export_fuel": {"month": "2025-03"},
    "cargo_temperatures": {"vehicle_id": "V01"},
}


def _depot(trip):
    return VEHICLES[trip.vehicle_id].depot


def _local(trip):
    return trip.started_at.astimezone(ZoneInfo(DEPOTS[_depot(trip)].time_zone))


def _kilometres(a, b):
    (lat1, lon1), (lat2, lon2) = (map(math.radians, depot.position) for depot in (a, b))
    cosine = math.sin(lat1) * math.sin(lat2) + math.cos(lat1) * math.cos(lat2) * math.cos(
        lon1 - lon2
    )
    return round(6371 * math.acos(cosine))


def tasks():
    yield (
        "How far did each depot's vehicles drive in all? Return an object from depot code to whole "
        "kilometres, rounding each total down.",
        {code: sum(t.metres for t in TRIPS if _depot(t) == code) // 1000 for code in DEPOTS},
    )
    yield (
        "How many trips started at night, from 22:00 up to but not including 06:00 local time at "
        "the vehicle's depot? Return an object from depot code to count.",
        dict(Counter(_depot(t) for t in TRIPS if not 6 <= _local(t).hour < 22)),
    )
    yield (
        "Which trips, of any depot, started on 9 March 2025 as the day is reckoned in New York? "
        "Return their ids, ascending.",
        [
            t.id
            for t in TRIPS
            if t.started_at.astimezone(ZoneInfo("America/New_York")).date() == date(2025, 3, 9)
        ],
    )
    yield (
        "What did we spend at each fuel station in March and April 2025 together? Return an object "
        "from station to a string with two decimals.",
        {name: str(sum(r[4] for r in FUEL if r[2] == name)) for name in {r[2] for r in FUEL}},
    )
    yield (
        "Whose cargo ever went above 9.0 degrees? Return "
        '{"too_warm": [vehicle ids], "offline": [vehicle ids]}, both sorted.',
        {
            "too_warm": [k for k, rs in READINGS.items() if any((r.celsius or 0) > 9 for r in rs)],
            "offline": sorted(VEHICLES.keys() - READINGS.keys()),
        },
    )
    yield (
        "As of 1 April 2025, which vehicles were last serviced more than 180 days ago, or never? "
        "Return their ids, sorted.",
        [
            k
            for k, v in VEHICLES.items()
            if (date(2025, 4, 1) - (v.serviced_on or date.min)).days > 180
        ],
    )
    yield (
        "Find the drivers who are booked on two trips that overlap in time. Return the drivers, "
        "sorted and without repeats.",
        sorted(
            {
                a.driver
                for a, b in combinations(TRIPS, 2)
                if a.driver == b.driver and b.started_at < a.ended_at
            }
        ),
    )
    yield (
        "What is the great-circle distance between each pair of depots, on a sphere of radius "
        '6371 km? Return an object from pairs like "BER-DEL" (codes in alphabetical order) to '
        "kilometres, rounded to the nearest integer.",
        {f"{a}-{b}": _kilometres(DEPOTS[a], DEPOTS[b]) for a, b in combinations(sorted(DEPOTS), 2)},
    )
    kinds = {key: vehicle.kind for key, vehicle in VEHICLES.items()}
    march = [t for t in TRIPS if t.started_at.month == 3]
    yield (
        "For March 2025, how many litres did vans and trucks buy for each 100 km that they drove? "
        "Count the trips that started in that month, UTC. Return an object from kind to a number "
        "rounded to two decimals.",
        {
            kind: round(
                float(sum(r[3] for r in FUEL if kinds[r[1]] == kind and r[0] < "2025-04"))
                / sum(t.metres for t in march if kinds[t.vehicle_id] == kind)
                * 100_000,
                2,
            )
            for kind in ("van", "truck")
        },
    )
    own = [t for t in TRIPS if t.vehicle_id == "V05"]
    idle, after = max((b.started_at - a.ended_at, a.id) for a, b in pairwise(own))
    yield (
        "What was the longest time that V05 stood idle between one trip's end and its next trip's "
        'start? Return {"after_trip": id, "minutes": integer}.',
        {"after_trip": after, "minutes": idle // timedelta(minutes=1)},
    )
    longest = max((t for t in TRIPS if _depot(t) == "DEL"), key=lambda t: t.metres)
    yield (
        "When did the longest trip, by distance, of the DEL depot's vehicles start, in that "
        'depot\'s local time? Return a string like "2025-03-04 17:05".',
        f"{_local(longest):%Y-%m-%d %H:%M}",
    )
    yield (
        "How many trips of Sydney's vehicles started on each weekday, in local time? Return a list "
        "of seven counts, Monday first.",
        [sum(_depot(t) == "SYD" and _local(t).weekday() == d for t in TRIPS) for d in range(7)],
    )
