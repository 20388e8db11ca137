import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_examples_work_together(client):
    def command(name):
        address = client.service_client.config.target_host
        return [sys.executable, EXAMPLES / f"temporal_{name}.py", "--address", address]

    def shown(name, *arguments, typed=""):
        output = subprocess.check_output(
            [*command(name), *arguments], input=typed, text=True, timeout=60
        )
        return output.splitlines()[-1]

    with subprocess.Popen(command("worker"), stdout=subprocess.PIPE, text=True) as worker:
        try:
            first = shown("task", "--id", "one", typed="y\n")
            again = shown("task", "--id", "one")
            stages = shown("stages")
        finally:
            worker.kill()
        refunds = [line.split()[0] for line in worker.stdout]
    assert (first, again) == (f'Allow refund {{"order": 2}}? [y/N] {again}', "Order 2: refunded.")
    assert stages == "{'order_2': 'refunded', 'order_3': 'refunded'}"
    assert refunds == ["refund(2)", "refund(2)", "refund(3)"]
