"""Refusing NumPy 1 beside packages that crash with it, although their metadata allow it."""

from importlib.metadata import PackageNotFoundError, version

# The first release of each that needs NumPy 2. A range in setup.cfg cannot depend on another's.
_FIRST_TO_NEED_2 = {
    "tensorflow": (2, 22),
    "tensorflow-cpu": (2, 22),
    "keras": (3, 16),
    "pyarrow": (26,),
}


def refuse_packages_that_need_numpy_2() -> None:
    if not (1,) <= _release("numpy") < (2,):
        return
    too_new = {name: first for name, first in _FIRST_TO_NEED_2.items() if _release(name) >= first}
    if too_new:
        found = ", ".join(f"{name} {version(name)}" for name in too_new)
        bounds = {name: ".".join(map(str, first)) for name, first in too_new.items()}
        older = " ".join(f'"{name}<{bound}"' for name, bound in bounds.items())
        raise ImportError(
            f'NumPy {version("numpy")} is too old for {found}. Run pip install "numpy>=2", or to '
            f"keep it, pip install {older}"
        )


def _release(package: str) -> tuple[int, ...]:
    """The first two numbers of a package's version, or none if it is not installed."""
    try:
        return tuple(int(part) for part in version(package).split(".")[:2] if part.isdecimal())
    except PackageNotFoundError:
        return ()
