"""Has the Makefile build what goes into a wheel."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        jobs = [] if "-j" in os.environ.get("MAKEFLAGS", "") else [f"-j{os.cpu_count()}"]
        make = ["make", *jobs, "python", f"PYTHON={sys.executable}"]
        for command in (["sh", "scripts/packages", "--name-only", "build"], make):
            if subprocess.run(command, cwd=self.root).returncode:
                sys.exit("mlpc could not be built: see above")
        built = Path(self.root, os.environ.get("BUILD", "build"), "python")
        build_data["force_include"][str(built / "mlpc")] = "mlpc"
        build_data["shared_scripts"][str(built / "bin/mlpc")] = "mlpc"
        # The library does not link to Python, so one wheel serves every version.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
