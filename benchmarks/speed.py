"""Time every feature, one benchmark after another. Run it on a quiet machine."""

import subprocess
import sys
from pathlib import Path

for name in (
    "serving",
    "calls",
    "http_speed",
    "features",
    "simulation",
    "trial_design",
    "files",
    "report",
):
    print(f"\n== {name} ==", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
