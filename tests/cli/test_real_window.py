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


def test_a_missing_library_is_named(lake, tmp_path):
    (listing := tmp_path / "ldconfig").write_text("#!/bin/sh\n/sbin/ldconfig -p | grep -v libXcursor\n")
    listing.chmod(0o755)
    lake.environment |= {"DISPLAY": str(tmp_path / "no-display"), "PATH": f"{tmp_path}:{lake.environment['PATH']}"}
    lake.environment.pop("WAYLAND_DISPLAY", None)
    assert "lacks libXcursor.so.1. On Debian or Ubuntu: apt install libxcursor1" in lake.fail()
    assert "Cannot open the window" in (lake.home / "cache" / "lakelens.log").read_text()
