import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "travel.py"


def test_the_flight_search_uses_the_weather_from_before_the_pause():
    shown = subprocess.check_output([sys.executable, EXAMPLE], input="Berlin\n", text=True)
    assert shown.splitlines()[1:] == [
        "  get_weather(Lisbon)",
        "Which city do you leave from?   search_flights(Berlin, Lisbon, 2030-05-17)",
        "Take XX 451 from Berlin on 2030-05-17, for 129 euros.",
    ]
