"""JSON Schemas first: names that Python cannot spell, numbered pages, and recursive results."""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

from actlet import Action, ActionError
from support import READ

RENDERER = "v3"

_random = random.Random(23)
_START = datetime(2025, 1, 6, tzinfo=UTC)
_TOPICS = ["Crash in", "crash on", "Slow", "Typo in", "Add", "Leak in"]
_PLACES = ["login", "export", "search", "billing"]
USERS = {
    f"dev{n}": {
        "login": f"dev{n}",
        "team": _random.choice(["api", "web", "data"]),
        "active": n != 4,
    }
    for n in range(1, 13)
}
_LOGINS = [*USERS, "ghost1", "ghost2"]


def _stamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _issue(number):
    created = _START + timedelta(minutes=_random.randrange(170 * 24 * 60))
    closed = created + timedelta(minutes=_random.randrange(60, 40 * 24 * 60))
    issue = {
        "number": number,
        "title": f"{_random.choice(_TOPICS)} {_random.choice(_PLACES)}",
        "state": _random.choice(["open", "closed", "closed"]),
        "author": _random.choice(_LOGINS),
        "assignee": _random.choice([*_LOGINS, None, None, None]),
        "labels": _random.sample(["bug", "docs", "p1", "perf", "ui"], _random.randrange(4)),
        "created-at": _stamp(created),
    }
    return issue | {"closed-at": _stamp(closed)} if issue["state"] == "closed" else issue


def _comments(depth):
    return [
        {
            "author": _random.choice(_LOGINS),
            "body": _random.choice(
                ["Seen it too.", f"Like #{_random.randrange(1, 30)}, I think.", "Fixed?"]
            ),
            "replies": _comments(depth - 1),
        }
        for _ in range(_random.randrange(3) if depth else 0)
    ]


ISSUES = {number: _issue(number) for number in range(1, 241)}
COMMENTS = {number: _comments(4) for number in ISSUES}
BLOCKERS = {n: _random.sample(range(1, n), min(n - 1, _random.randrange(3))) for n in ISSUES}
BLOCKERS[240] = [231, 199, 150]
BUILDS = [
    {
        "id": n,
        "day": f"{_START + timedelta(n // 3):%Y-%m-%d}",
        "branch": _random.choice(["main", "main", "next"]),
        "passed": _random.random() < 0.7,
        "seconds": _random.randrange(90, 900),
    }
    for n in range(400)
]


async def _list_issues(**given):
    found = [
        issue
        for issue in ISSUES.values()
        if given.get("state", "open") in ("all", issue["state"])
        and set(given.get("filter", {}).get("labels", ())) <= set(issue["labels"])
    ]
    size = given.get("page-size", 30)
    end = given.get("page", 1) * size
    return {"items": found[end - size : end], "total": len(found)}


async def _get_user(login):
    if login not in USERS:
        raise ActionError(f"404: {login} was deleted.")
    return USERS[login]


async def _list_builds(**given):
    return [b for b in BUILDS if given["from"] <= b["day"] <= given["to"]]


async def _get_comments(number):
    return COMMENTS[number]


async def _get_blockers(number):
    return BLOCKERS[number]


def _object(properties, *optional):
    required = [name for name in properties if name not in optional]
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _array(items):
    return {"type": "array", "items": items}


_TEXT, _INTEGER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_DAY, _MOMENT = _TEXT | {"format": "date"}, _TEXT | {"format": "date-time"}
_NUMBER = _object({"number": _INTEGER | {"minimum": 1, "maximum": 240}})
_ISSUE = _object(
    {
        "number": _INTEGER,
        "title": _TEXT,
        "state": {"enum": ["open", "closed"]},
        "author": _TEXT,
        "assignee": {"type": ["string", "null"]},
        "labels": _array(_TEXT),
        "created-at": _MOMENT,
        "closed-at": _MOMENT,
    },
    "closed-at",
)
_THREAD = _array({"$ref": "#/$defs/comment"})
_LISTING = {
    "state": {"enum": ["open", "closed", "all"], "default": "open"},
    "filter": _object({"labels": _array(_TEXT) | {"description": "It must have all of these."}}),
    "page": _INTEGER | {"minimum": 1, "default": 1},
    "page-size": _INTEGER | {"minimum": 1, "maximum": 50, "default": 30},
}
_BUILD = {"id": _INTEGER, "day": _DAY, "branch": _TEXT, "passed": _FLAG, "seconds": _INTEGER}

ACTIONS = [
    Action(name, func, description=description, parameters=parameters, returns=returns, **READ)
    for name, func, description, parameters, returns in [
        (
            "issues.list",
            _list_issues,
            "List issues by number. `total` counts all pages.",
            _object(_LISTING, *_LISTING),
            _object({"items": _array(_ISSUE), "total": _INTEGER}),
        ),
        (
            "issues.comments.list",
            _get_comments,
            "The comments on an issue, as threads.",
            _NUMBER,
            _THREAD
            | {"$defs": {"comment": _object({"author": _TEXT, "body": _TEXT, "replies": _THREAD})}},
        ),
        (
            "issues/blocked-by",
            _get_blockers,
            "The numbers of the issues that directly block an issue.",
            _NUMBER,
            _array(_INTEGER),
        ),
        (
            "get-user",
            _get_user,
            "Look up a user. Fails for a deleted account.",
            _object({"login": _TEXT}),
            _object({"login": _TEXT, "team": _TEXT, "active": _FLAG}),
        ),
        (
            "import",
            _list_builds,
            "Fetch CI builds by id, from one day to another, both included.",
            _object({"from": _DAY, "to": _DAY}),
            _array(_object(_BUILD)),
        ),
    ]
]
EXAMPLES = {
    "issues.list": {"state": "all", "filter": {"labels": ["bug"]}, "page-size": 50, "page": 2},
    "issues.comments.list": {"number": 3},
    "issues/blocked-by": {"number": 240},
    "get-user": {"login": "dev1"},
    "import": {"from": "2025-01-01", "to": "2025-12-31"},
}


def _flat(comments):
    return [c for comment in comments for c in (comment, *_flat(comment["replies"]))]


def _hours(issue):
    opened, closed = (datetime.fromisoformat(issue[key]) for key in ("created-at", "closed-at"))
    return (closed - opened) / timedelta(hours=1)


def _top(counts, n):
    return [[key, count] for key, count in sorted(counts.items(), key=lambda x: (-x[1], x[0]))[:n]]


def tasks():
    every = [*ISSUES.values()]
    unsolved = [i for i in every if i["state"] == "open"]
    solved = [i for i in every if i["state"] == "closed"]
    yield (
        "How many issues, open or closed, carry each label? Return an object from label to count.",
        dict(Counter(label for i in every for label in i["labels"])),
    )
    yield (
        "Which open issues are labelled both bug and p1? Return their numbers, ascending.",
        [i["number"] for i in unsolved if {"bug", "p1"} <= set(i["labels"])],
    )
    teams = {login: user["team"] for login, user in USERS.items()} | {None: "unassigned"}
    yield (
        "Count open issues by the team of their assignee. Return an object from team to count, "
        'using "unassigned" where there is no assignee and "deleted" for deleted accounts.',
        dict(Counter(teams.get(i["assignee"], "deleted") for i in unsolved)),
    )
    bugs = [_hours(i) for i in solved if "bug" in i["labels"]]
    yield (
        "On average, how many hours did closed bugs take from creation to closing? Return one "
        "number, rounded to one decimal.",
        round(sum(bugs) / len(bugs), 1),
    )
    talk = {i["number"]: len(_flat(COMMENTS[i["number"]])) for i in unsolved}
    yield (
        "Which five open issues have the most comments, counting replies at any depth? Return a "
        "list of [number, count], most first, and the lower number first in a tie.",
        _top(talk, 5),
    )
    blocking = [*BLOCKERS[240]]
    for number in blocking:
        blocking += [n for n in BLOCKERS[number] if n not in blocking]
    yield (
        "Which issues block issue 240, directly or through others? Return their numbers, "
        "ascending.",
        sorted(blocking),
    )
    february = [b for b in BUILDS if b["day"].startswith("2025-02")]
    yield (
        "For each branch, how many builds passed and failed in February 2025? Return an object "
        'from branch to {"passed", "failed"}.',
        {
            branch: {
                label: sum(b["branch"] == branch and b["passed"] is outcome for b in february)
                for label, outcome in (("passed", True), ("failed", False))
            }
            for branch in ("main", "next")
        },
    )
    marks = "".join(".x"[not b["passed"]] for b in BUILDS if b["branch"] == "main")
    yield (
        "In 2025, what was the longest streak of consecutive failed builds on the main branch? "
        "Return its length.",
        max(map(len, marks.split("."))),
    )
    bodies = [c["body"] for number in ISSUES for c in _flat(COMMENTS[number])]
    yield (
        "Across all comments and replies on all issues, which three issues are mentioned most "
        "often, as #number? Return a list of [number, mentions] of integers, most first, and the "
        "lower number first in a tie.",
        _top(Counter(int(n) for body in bodies for n in re.findall(r"#(\d+)", body)), 3),
    )
    crashes = [i for i in every if "crash" in i["title"].lower()]
    yield (
        'How many issues with "crash" in the title, in any case, were created in each month '
        '(UTC)? Return an object from month, like "2025-01", to count.',
        dict(Counter(i["created-at"][:7] for i in crashes)),
    )
    yield (
        "Which open issues are ready for work, meaning that they have an assignee whose account "
        "exists and is active, and no direct blocker that is still open? Return their numbers, "
        "ascending.",
        [
            i["number"]
            for i in unsolved
            if USERS.get(i["assignee"], {}).get("active")
            and all(ISSUES[n]["state"] == "closed" for n in BLOCKERS[i["number"]])
        ],
    )
    seconds = sorted(b["seconds"] for b in BUILDS if b["passed"] and b["day"] < "2025-04")
    yield (
        "What was the 95th percentile (nearest rank) of the duration of passed builds in the first "
        "quarter of 2025? Return the seconds.",
        seconds[-(-len(seconds) * 95 // 100) - 1],
    )
