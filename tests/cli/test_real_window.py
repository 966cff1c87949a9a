"""The real window, drawn by software Vulkan under Xvfb and driven by real key presses."""

import subprocess
import time

import pytest


@pytest.fixture
def display():
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24"], stdout=subprocess.PIPE) as xvfb:
        yield ":" + xvfb.stdout.readline().decode().strip()
        xvfb.terminate()


def test_the_window_opens_a_file_and_runs_it(lake, display, tmp_path):
    script, answer = tmp_path / "script.sql", tmp_path / "answer.csv"
    script.write_text(f"COPY (SELECT 6 * 7 AS answer) TO '{answer}'")
    lake.environment |= {"DISPLAY": display}
    lake.environment.pop("WAYLAND_DISPLAY", None)

    def xdotool(*arguments):
        subprocess.run(["xdotool", *arguments], env=lake.environment, check=True, timeout=120)

    with lake.start(script) as window:
        try:
            xdotool("search", "--sync", "--onlyvisible", "--name", "Lakelens", "windowfocus")
            deadline = time.monotonic() + 120
            while not answer.exists() and window.poll() is None and time.monotonic() < deadline:
                xdotool("key", "ctrl+Return")
                time.sleep(1)
        finally:
            window.kill()
        assert answer.exists(), window.stderr.read()
    assert answer.read_text().split() == ["answer", "42"]
