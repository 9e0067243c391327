"""The FastAPI example, under a real uvicorn on loopback."""

import asyncio
import json
import re
import runpy
import signal
import subprocess
import sys

import httpx

from tests.support import wait_until
from tests.support.paths import ROOT

UVICORN = [sys.executable, "-m", "uvicorn", "--host", "127.0.0.1", "--port", "0"]


def tokens(response):
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line)


def test_it_streams_and_a_disconnect_stops_the_model(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file:
        service = subprocess.Popen(
            [*UVICORN, "token_service:app"], cwd=ROOT / "docs/examples", stdout=file, stderr=file
        )
    try:
        wait_until(lambda: "running on" in log.read_text() or service.poll() is not None, 60)
        url = re.search(r"http://127\.0\.0\.1:\d+", log.read_text())[0] + "/generate"
        with httpx.Client(trust_env=False, timeout=30) as client:
            whole = client.get(url, params={"prompt": "né ici", "max_tokens": 3})
            assert list(tokens(whole)) == ["né", "ici", "né"]
            assert "generation cancelled" not in log.read_text()

            endless = {"prompt": "on", "max_tokens": 100_000}
            with client.stream("GET", url, params=endless) as response:
                assert next(tokens(response)) == "on"
            wait_until(lambda: "generation cancelled" in log.read_text())
        service.send_signal(signal.SIGTERM)
        service.wait(30)
        assert "Application shutdown complete" in log.read_text()
        assert "Traceback" not in log.read_text()
    finally:
        service.kill()
        service.wait()
        print(log.read_text())


def test_stalled_clients_hold_up_nobody_else():
    example = runpy.run_path(str(ROOT / "docs/examples/token_service.py"))

    async def main():
        async with example["lifespan"](None) as state:
            model, endless = state["model"], {"prompt": "on", "max_tokens": 100_000}
            stalled = [model.infer(inputs=endless, max_buffered=1) for _ in range(8)]
            try:
                responses = model.async_infer(inputs={"prompt": "a", "max_tokens": 8})
                assert len([each async for each in responses if each.outputs]) == 8
            finally:
                for stream in stalled:
                    stream.cancel()

    asyncio.run(asyncio.wait_for(main(), 60))
