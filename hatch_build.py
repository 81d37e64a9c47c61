"""Build the compiled core into a wheel, or in place for an editable install. It is optional."""

import shutil
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension


def compile_core(root: Path, scratch: str) -> tuple[str, Path]:
    """The core's place in the package, and the file that was built. That is missing if the build failed."""
    core = Extension(
        "lzreplay._encoding._native",
        sources=sorted(map(str, root.glob("native/*.c"))),
        extra_compile_args=["/std:c11"] if sys.platform == "win32" else ["-std=gnu11", "-fvisibility=hidden"],
        optional=True,
    )
    command = Distribution({"ext_modules": [core]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = scratch
    command.ensure_finalized()
    command.run()
    return command.get_ext_filename(core.name), Path(command.get_ext_fullpath(core.name))


class CoreBuild(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        place, built = compile_core(Path(self.root), self._scratch.name)
        if version == "editable":
            # A core from older sources must not outlive a failed build.
            Path(self.root, place).unlink(missing_ok=True)
        if not built.exists():
            self.app.display_warning("The compiled core was not built, so lzreplay will use its Python core.")
        elif version == "editable":
            shutil.copy(built, Path(self.root, place))
        else:
            build_data["force_include"][str(built)] = place
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
