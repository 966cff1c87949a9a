"""The window: the time of a frame, and the time from launch to the first one."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from pathlib import Path

from bench import engines, scale


def launch_seconds(home: Path, display: str) -> float:
    """The window is mapped once its first frame is drawn."""
    environment = engines.environment(home) | {"DISPLAY": display}
    started = time.perf_counter()
    with subprocess.Popen([os.environ["LAKELENS_BINARY"]], env=environment) as window:
        search = ["xdotool", "search", "--onlyvisible", "--name", "Lakelens"]
        while subprocess.run(search, env=environment, capture_output=True, check=False).returncode:
            assert window.poll() is None
            time.sleep(0.01)
        window.kill()
        return time.perf_counter() - started


def report(data: Path) -> bool:
    home = scale.home_with_many_tables(data)
    frames = subprocess.run([Path(os.environ["LAKELENS_BINARY"]).with_name("frames"), home], check=False)
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1920x1080x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            display = f":{server.stdout.readline().strip()}"
            seconds = statistics.median(launch_seconds(data / "jobs-home", display) for _ in range(7))
        finally:
            server.terminate()
    print(f"\nFrom launch to the first frame: {seconds * 1000:.0f} ms")
    return frames.returncode == 0
