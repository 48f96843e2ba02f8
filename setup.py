from setuptools import find_packages, setup

# Only code can both find the packages and add one that lies elsewhere. The rest is in setup.cfg.
setup(packages=[*find_packages(include=["tfpipe", "tfpipe.*"]), "tfpipe.tasks"])
