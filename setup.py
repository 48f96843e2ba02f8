from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class WithStartupFile(build_py):
    """Puts `tfpipe.pth` at the top of the wheel, which is unpacked into site-packages."""

    def run(self):
        super().run()
        top = self.build_lib
        if self.editable_mode:  # which takes nothing from there
            top = self.get_finalized_command("install").install_lib
        self.copy_file("tfpipe.pth", str(Path(top, "tfpipe.pth")))


# Only code can both find the packages and add one that lies elsewhere. The rest is in setup.cfg.
setup(
    packages=[*find_packages(include=["tfpipe", "tfpipe.*"]), "tfpipe.tasks"],
    cmdclass={"build_py": WithStartupFile},
)
