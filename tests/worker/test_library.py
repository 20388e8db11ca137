"""The data-handling standard library is whole in `local`, which has no files to import from."""

import codecs
import encodings
import hashlib
import importlib
import pkgutil
import sys

import pytest

from actlet import Runtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="local needs Linux")

MODULES = """abc array ast base64 binascii bisect bz2 calendar cmath codecs collections colorsys
configparser contextlib contextvars copy csv dataclasses datetime decimal difflib
email enum fnmatch fractions functools gettext graphlib gzip hashlib heapq hmac html http.cookies
inspect io ipaddress itertools json keyword locale logging lzma math mimetypes numbers operator
pathlib pickle plistlib posixpath pprint queue quopri random re reprlib secrets shlex sqlite3
statistics string stringprep struct tarfile textwrap time tokenize tomllib traceback types typing
unicodedata urllib.parse uuid warnings weakref xml zipfile zlib zoneinfo compression""".split()

# Each must give in the sandbox what it gives here. Most load more as they run.
USES = {
    "bz2": "bz2.decompress(bz2.compress(b'a')).decode()",
    "lzma": "lzma.decompress(lzma.compress(b'a')).decode()",
    "zipfile": "[(z := zipfile.ZipFile(b := io.BytesIO(), 'w', 8)).writestr('a', 'é'), z.close(),"
    " zipfile.ZipFile(b).read('a').decode()]",
    "sqlite3": "[*sqlite3.connect(':memory:').execute('select 1 + 1, random() * 0').fetchone()]",
    "decimal": "[str(decimal.Decimal(2).sqrt()), f'{decimal.Decimal(1234):,.2f}']",
    "email": "email.message_from_string('Subject: =?gb2312?b?1tA=?=\\n\\nx',"
    " policy=__import__('email.policy').policy.default)['subject'] + ''",
    "xml.dom.minidom": "xml.dom.minidom.parseString('<a>é</a>').toprettyxml()",
    "statistics": "[statistics.NormalDist().inv_cdf(0.9), statistics.correlation([1, 2], [2, 5])]",
    "hashlib": "hashlib.pbkdf2_hmac('sha256', b'a', b'b', 2).hex()",
    "secrets": "len(secrets.token_hex(4))",
    "uuid": "str(uuid.uuid5(uuid.NAMESPACE_URL, 'a'))",
    "mimetypes": "mimetypes.guess_type('a.json')[0]",
    "re": "re.findall(r'\\N{DIGIT ONE}\\w', '1é')",
    "unicodedata": "b'\\\\N{BULLET}'.decode('unicode_escape')",
    "zoneinfo": "'Asia/Shanghai' in zoneinfo.available_timezones()",
    "time": "time.strftime('%a %b', time.strptime('2024-02-03', '%Y-%m-%d'))",
    "plistlib": "plistlib.loads(plistlib.dumps({'a': [1]}))",
    "tomllib": "str(tomllib.loads('a = 2024-01-01'))",
    "pprint": "pprint.pformat({'a': [1] * 40})",
    "traceback": "traceback.format_exception(ValueError('x'))",
    "inspect": "str(inspect.signature(lambda a, b=1: 0))",
    "pathlib": "pathlib.PurePosixPath('a/b.c').suffix",
}


@pytest.fixture(scope="module")
async def value():
    async with Runtime(provider="local") as runtime:

        async def run(program, **inputs):
            result = await runtime.execute(program, inputs=inputs)
            assert result.error is None
            return result.value

        yield run


def on_the_host(names):
    """A Python may be built without some."""
    for name in names:
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        yield name
        inside = pkgutil.iter_modules(getattr(module, "__path__", []))
        yield from on_the_host(f"{name}.{m.name}" for m in inside if m.name != "__main__")


async def test_every_module_and_submodule_imports(value):
    names = [*on_the_host(MODULES)]
    assert len(names) > 130
    program = """
failed = {}
for name in inputs["names"]:
    try:
        __import__(name)
    except Exception as error:
        failed[name] = repr(error)
return failed"""
    assert await value(program, names=names) == {}


@pytest.mark.parametrize("module", USES)
async def test_modules_work(value, module):
    pytest.importorskip(module)
    here = {}
    exec(f"import io, {module}\nvalue = {USES[module]}", here)
    assert await value(f"import io, {module}\nreturn {USES[module]}") == here["value"]


async def test_every_codec(value):
    expected = {}
    for found in pkgutil.iter_modules(encodings.__path__):
        try:
            expected[found.name] = "aé中".encode(found.name, "replace").hex()
        except (LookupError, UnicodeError):
            continue  # for Windows, or not for text
    assert len(expected) > 100
    program = "return {name: 'aé中'.encode(name, 'replace').hex() for name in inputs['names']}"
    assert await value(program, names=[*expected]) == expected
    assert await value("import codecs\ncodecs.encode('a', 'rot13')") == codecs.encode("a", "rot13")


async def test_every_guaranteed_hash(value):
    names = [name for name in hashlib.algorithms_guaranteed if "shake" not in name]
    program = "import hashlib\nreturn [hashlib.new(name).hexdigest() for name in inputs['names']]"
    assert await value(program, names=names) == [hashlib.new(name).hexdigest() for name in names]
