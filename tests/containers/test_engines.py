"""Finding the engine as the `docker` command does, and choosing a transport."""

import asyncio
import ssl
import subprocess
import tempfile
from contextlib import asynccontextmanager, suppress

import pytest

from actlet import Runtime
from actlet_docker import DockerProvider
from support.containers import refusal, value


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def certify(folder):
    """One self-signed certificate serves as the authority, the engine's and the client's."""
    folder.mkdir()
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").write_bytes((folder / "cert.pem").read_bytes())
    return folder


@asynccontextmanager
async def remote(bench, certificates):
    """The test engine behind mutual TLS on loopback."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    tls.load_verify_locations(certificates / "ca.pem")
    tls.verify_mode = ssl.CERT_REQUIRED

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def serve(reader, writer):
        back, forth = await asyncio.open_unix_connection(bench.address.removeprefix("unix://"))
        await asyncio.gather(copy(reader, forth), copy(back, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def mounts(bench):
    return len(bench.client.inspect_container(*bench.containers())["Mounts"])


@pytest.mark.parametrize("name", ["docker", "gvisor"])
async def test_by_name_from_the_environment(bench, monkeypatch, name):
    monkeypatch.setenv("DOCKER_HOST", bench.address)
    monkeypatch.setenv("ACTLET_DOCKER_IMAGE", bench.image)
    async with Runtime(provider=name) as runtime:
        assert (await runtime.execute("return 1")).programmatic_observation["provider"] == name
        assert mounts(bench) == (name == "docker")


async def test_a_remote_engine_by_context(bench, monkeypatch, tmp_path):
    files = certify(tmp_path / "ours")
    async with remote(bench, files) as host:
        endpoint = f"host={host},ca={files}/ca.pem,cert={files}/cert.pem,key={files}/key.pem"
        subprocess.run(["docker", "context", "create", "far", "--docker", endpoint], check=True)
        monkeypatch.setenv("DOCKER_CONTEXT", "far")
        async with bench.runtime("docker", host=None) as runtime:
            # Ctrl-P Ctrl-Q would detach a terminal.
            assert (
                await value(runtime, "return len(await text(3_000_000))  # \x10\x11") == 3_000_000
            )
            assert mounts(bench) == 0


async def test_the_engines_certificate_is_verified(bench, monkeypatch, tmp_path):
    files = certify(tmp_path / "ours")
    async with remote(bench, files) as host:
        monkeypatch.setenv("DOCKER_CERT_PATH", str(files))
        async with bench.runtime("docker", host=host) as runtime:
            assert await value(runtime, "return 1") == 1
        (files / "ca.pem").write_bytes((certify(tmp_path / "other") / "ca.pem").read_bytes())
        report = await refusal(bench.provider("docker", host=host))
        assert "certificate verify failed" in report.problem


async def test_an_unknown_context_does_not_mean_the_default_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    assert "context 'misspelt' does not exist" in (await refusal(DockerProvider())).problem


async def test_attach_serves_where_a_socket_cannot(bench, monkeypatch, tmp_path):
    (too_long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(too_long))
    async with bench.runtime("docker") as runtime:
        assert await value(runtime, "return 1") == 1
        assert mounts(bench) == 0


async def test_gvisor_uses_a_socket_only_if_it_allows_one(bench):
    async with bench.runtime("gvisor", runtime="runsc-uds") as runtime:
        assert await value(runtime, "return len(await text(3_000_000))") == 3_000_000
        assert mounts(bench) == 1
    report = await refusal(bench.provider("gvisor", transport="socket"))
    assert 'transport="auto"' in report.fix
