"""Open return contracts, as MCP tools have, under the compact renderer. Some text is Chinese."""

import hashlib
import random
from collections import Counter
from datetime import date, timedelta
from itertools import combinations
from urllib.parse import quote

from actlet import Action, ActionError
from support import READ

RENDERER = "compact"

_random = random.Random(41)
_AUTHORS = ["Ada Brandt", "Bo Çelik", "Chen Wei", "Dara Okoye", "Eli Novak", "Fay Moreau", "林小雨"]
_WORDS = ["River", "Glass", "Winter", "Atlas", "Garden", "Signal", "Harbour", "Salt & Iron"]
_BRANCHES = ["东城", "西城", "海淀"]
BOOKS = {
    f"b{n}": {
        "id": f"b{n}",
        "title": _random.choice(["{} {}", "{} {}", "{}  {} "]).format(*_random.sample(_WORDS, 2)),
        "authors": _random.sample(_AUTHORS, _random.randrange(1, 3)),
        "meta": {"pages": _random.randrange(80, 700)}
        | ({"year": _random.randrange(1961, 2025)} if n % 9 else {}),
    }
    for n in range(1, 131)
}
MEMBERS = {
    n: {"id": n, "branch": _random.choice(_BRANCHES), "email": f"Reader{n}@example.org"}
    for n in range(1, 46)
    if n % 11
}
LOANS = [
    {
        "book": _random.choice([*BOOKS]),
        "member": _random.randrange(1, 46),
        "due": f"{(due := date(2025, 2, 1) + timedelta(_random.randrange(140))):%d/%m/%Y}",
        "returned": f"{due + timedelta(_random.randrange(-15, 9)):%d/%m/%Y}" if n % 6 else None,
    }
    for n in range(330)
]
COPIES = {key: {branch: _random.randrange(3) for branch in _BRANCHES} for key in BOOKS}
LINKS = {
    key: f"https://{_random.choice(['books', 'read', 'shelf'])}.example/v?"
    f"t={quote(book['title'])}&ref={quote(_random.choice(['mail list', 'poster', 'a&b']))}"
    for key, book in BOOKS.items()
    if len(key) != 2
}


async def _search(query="", after=None):
    found = [b for b in BOOKS.values() if query.lower() in b["title"].lower()]
    end = int(after or 0) + 25
    more = {"endCursor": str(end), "hasNextPage": end < len(found)}
    return {"nodes": found[end - 25 : end], "pageInfo": more}


async def _loans(page):
    return LOANS[page * 100 : page * 100 + 100]


async def _members(ids):
    return {
        "found": [MEMBERS[n] for n in ids if n in MEMBERS],
        "missing": [n for n in ids if n not in MEMBERS],
    }


async def _copies(**given):
    return {"馆藏": [{"分馆": k, "册数": n} for k, n in COPIES[given["书号"]].items()]}


async def _link(id):
    if id not in LINKS:
        raise ActionError("No electronic edition.")
    return {"url": LINKS[id]}


def _tool(name, func, description, properties, required, returns="object"):
    parameters = {"type": "object", "properties": properties, "required": required}
    return Action(
        name,
        func,
        description=description,
        parameters=parameters,
        returns={"type": returns},
        **READ,
    )


ACTIONS = [
    _tool(
        "books.search",
        _search,
        "Books whose title contains the query, ignoring case, 25 at a time.\n"
        "Returns {nodes: [{id, title, authors: [name], meta: {pages, year (if known)}}], "
        "pageInfo: {endCursor, hasNextPage}}.",
        {
            "query": {"type": "string", "description": "Leave out for all books"},
            "after": {"type": "string", "description": "The endCursor of the page before"},
        },
        [],
    ),
    _tool(
        "list",
        _loans,
        "List loans as [{book (id), member (id), due, returned}]. Dates are DD/MM/YYYY; returned "
        "is null while the book is out. A page past the end is empty.",
        {"page": {"type": "integer", "minimum": 0, "description": "The first page is 0"}},
        ["page"],
        "array",
    ),
    _tool(
        "members-batch-get",
        _members,
        "Look up members. Returns {found: [{id, branch, email}], missing: [id]}.",
        {"ids": {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 10}},
        ["ids"],
    ),
    _tool(
        "查询馆藏",
        _copies,
        "查询一本书在各分馆的册数。返回 {馆藏: [{分馆, 册数}]}。",
        {"书号": {"type": "string", "description": "图书的 id"}},
        ["书号"],
    ),
    _tool(
        "ebook_link",
        _link,
        "Returns {url} for a book's electronic edition, and fails if it has none.",
        {"id": {"type": "string"}},
        ["id"],
    ),
]
EXAMPLES = {
    "books.search": {"after": "25"},
    "list": {"page": 3},
    "members-batch-get": {"ids": [1, 11]},
    "查询馆藏": {"书号": "b1"},
    "ebook_link": {"id": "b10"},
}


def _day(text):
    return date(*map(int, reversed(text.split("/"))))


def tasks():
    books = [*BOOKS.values()]
    years = [b["meta"].get("year") for b in books]
    yield (
        'How many books are from each decade? Return an object from decade, like "1990s", to '
        'count, with books of no known year under "unknown".',
        dict(Counter(f"{year // 10}0s" if year else "unknown" for year in years)),
    )
    yield (
        'How many pages do the books with "river" in the title have in all? Return the integer.',
        sum(b["meta"]["pages"] for b in books if "River" in b["title"]),
    )
    out = [loan for loan in LOANS if not loan["returned"]]
    yield (
        "Which members still have a book out that was due before 1 April 2025? Return their ids, "
        "ascending and without repeats.",
        sorted({loan["member"] for loan in out if _day(loan["due"]) < date(2025, 4, 1)}),
    )
    late = [(_day(x["returned"]) - _day(x["due"])).days for x in LOANS if x["returned"]]
    yield (
        "A late return costs 35 cents a day, up to 200 cents a loan. What do the fines on returned "
        "loans add up to? Return the cents, as an integer.",
        sum(min(days * 35, 200) for days in late if days > 0),
    )
    yield (
        "Count all loans by the member's branch. Return an object from branch to count, with "
        'members who cannot be found under "unknown".',
        dict(Counter(MEMBERS.get(x["member"], {"branch": "unknown"})["branch"] for x in LOANS)),
    )
    yield (
        "每个分馆一共有多少册书？请返回一个对象：键是分馆名，值是册数。",
        {branch: sum(copies[branch] for copies in COPIES.values()) for branch in _BRANCHES},
    )
    yield (
        "林小雨写的书（含合著）中，哪些在海淀分馆一册也没有？请返回书的 id 列表，按字符串排序。",
        sorted(b["id"] for b in books if "林小雨" in b["authors"] and not COPIES[b["id"]]["海淀"]),
    )
    yield (
        "How many loans has each author had? A loan counts for every author of its book. Return an "
        "object from author to count.",
        dict(Counter(author for x in LOANS for author in BOOKS[x["book"]]["authors"])),
    )
    titles = Counter(" ".join(b["title"].split()) for b in books)
    yield (
        "Which titles are shared by at least four books, once runs of spaces are collapsed and the "
        "ends trimmed? Return an object from the cleaned title to the number of books.",
        {title: count for title, count in titles.items() if count >= 4},
    )
    refs = {"mail%20list": "mail list", "poster": "poster", "a%26b": "a&b"}
    yield (
        "Count the e-book links by the decoded value of their `ref` query parameter. Return "
        '{"by_ref": an object from value to count, "without_ebook": the number of such books}.',
        {
            "by_ref": dict(Counter(refs[url.split("&ref=")[1]] for url in LINKS.values())),
            "without_ebook": len(BOOKS) - len(LINKS),
        },
    )
    yield (
        "For members 9 to 23 inclusive, give a pseudonym: the first 8 hex digits of the SHA-256 of "
        "the lower-cased email. Skip members who cannot be found. Return an object from id to "
        "pseudonym.",
        {
            str(n): hashlib.sha256(member["email"].lower().encode()).hexdigest()[:8]
            for n, member in MEMBERS.items()
            if 9 <= n <= 23
        },
    )
    read = {n: {x["book"] for x in LOANS if x["member"] == n} for n in range(1, 46)}
    shared, pair = min((-len(read[a] & read[b]), [a, b]) for a, b in combinations(read, 2))
    yield (
        "Going by the loans alone, which two members have borrowed the most distinct books in "
        'common? Return {"members": [lower id, higher id], "books": count}; in a tie, take the '
        "pair that sorts first.",
        {"members": pair, "books": -shared},
    )
