"""Makes objects and their pickles name `fastmetrics`, and not the module that defines them.

So a private module can move without breaking what users have stored since.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Definition = TypeVar("Definition", bound=Callable[..., Any])
Reduction: TypeAlias = tuple[Any, ...]  # what `__reduce__` returns

# What rebuilds each kind of private object. Pickles hold these keys, so none may change or go.
RESTORERS: dict[str, Callable[..., object]] = {}


def public(definition: Definition) -> Definition:
    """Make a function or class report `fastmetrics` as its module, and return it.

    `_public.py` does so for every public name. A name that old pickles load straight from its
    private module needs it where it is defined, too.
    """
    if definition.__module__ != "fastmetrics":
        # doctest passes over what claims another module, unless `__test__` lists it.
        home = vars(sys.modules[definition.__module__])
        home.setdefault("__test__", {})[definition.__name__] = definition
        definition.__module__ = "fastmetrics"
    return definition


@public
def _restore(kind: str, *arguments: object) -> object:
    """Rebuild a private object from a pickle, which knows this as `fastmetrics._restore`."""
    return RESTORERS[kind](*arguments)


def reduce_as(kind: str, *arguments: object) -> Reduction:
    """Return what `__reduce__` needs to pickle an object as `RESTORERS[kind](*arguments)`."""
    return _restore, (kind, *arguments)
