"""The hook by which Hatchling gives a wheel the common kernels, and a tag for its platform."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Prebuild(BuildHookInterface):  # type: ignore[misc]
    """Compiles the common kernels into a temporary folder, and adds that to the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile the kernels, unless the install is editable. A failure only leaves a message."""
        self.folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        # The builder's own Numba settings must not shape what everyone runs.
        env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        # `-m` finds the package in the working folder, unless this variable forbids it.
        env.pop("PYTHONSAFEPATH", None)
        # In a process of its own, since LLVM ends one in which it fails.
        done = subprocess.run(
            [sys.executable, "-m", "fastmetrics._build.compiling", self.folder.name],
            cwd=self.root,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            cause = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
            message = (
                "fastmetrics could not compile all of its kernels as it was built. It works, "
                f"and compiles the others when they are first needed. The cause: {cause}"
            )
            self.app.display_warning(f"{done.stderr}\n{message}")
            Path(self.folder.name, "failure.txt").write_text(message, encoding="utf-8")
        build_data["force_include"][self.folder.name] = "fastmetrics/_jit/prebuilt"
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
