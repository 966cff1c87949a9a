"""What a cluster costs: TPC-H on a scheduler and two executors that share this machine, against the embedded engine."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import engines
from bench.engines import Rows, Setting
from support import cluster


def report(setting: Setting, data: Path, is_same: Callable[[str, Rows, Rows], bool]) -> bool:
    count = len(setting.queries)
    setting = dataclasses.replace(setting, queries=[*setting.queries * 2, *["SELECT 1"] * 5])
    with tempfile.TemporaryDirectory(dir=data) as folder, cluster.running(Path(folder) / "cluster") as running:
        runs = {
            "Embedded": engines.lakelens(setting, Path(folder) / "embedded"),
            "Two executors": engines.lakelens(setting, Path(folder) / "client", f"--cluster={running.url}"),
        }
    print("\n| TPC-H, seconds | Cold | Warm | SELECT 1 |\n|---|--:|--:|--:|")
    for name, answers in runs.items():
        seconds = [answer.seconds for answer in answers]
        print(f"| {name} | {sum(seconds[:count]):.2f} | {sum(seconds[count : 2 * count]):.2f} | {seconds[-1]:.3f} |")
    return all(is_same("", there.rows, here.rows) for here, there in zip(*runs.values(), strict=True))
