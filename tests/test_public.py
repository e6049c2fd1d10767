"""The public interface, as released. `public.txt` may gain lines and options, and lose none."""

import inspect
from collections.abc import Mapping
from pathlib import Path

import fastmetrics as fm
from fastmetrics._cli.options import parser

MADE_BY_THE_LIBRARY = (fm.Report, fm.Comparison)


def signature(function):
    whole = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    return str(inspect.Signature(bare))


def python_interface():
    for name in fm.__all__:
        value = getattr(fm, name)
        yield f"{name}: Mapping" if value in MADE_BY_THE_LIBRARY else name + signature(value)
        if inspect.isclass(value):
            for field in sorted({*dir(value), *getattr(value, "__dataclass_fields__", ())}):
                if not field.startswith("_") and not hasattr(Mapping, field):
                    member = getattr(value, field, None)
                    yield f"{name}.{field}{signature(member) if callable(member) else ''}"


def command_interface():
    (commands,) = parser()._subparsers._group_actions
    for name, command in {"": parser(), **commands.choices}.items():
        for action in command._actions:
            for flag in action.option_strings:
                yield " ".join(filter(None, ["fastmetrics", name, flag, *(action.choices or ())]))


def test_names_signatures_and_flags():
    names = [f"metric {name}" for name in fm.get_metric_names()]
    names += [f"scorer {name}" for name in fm.get_scorer_names()]
    pinned = Path(__file__).with_name("public.txt").read_text().splitlines()
    assert [*python_interface(), *names, *command_interface()] == pinned
    assert all(issubclass(result, Mapping) for result in MADE_BY_THE_LIBRARY)


def test_nothing_else_is_public():
    assert [name for name in dir(fm) if not name.startswith("_")] == fm.__all__
    modules = Path(fm.__file__).parent.iterdir()
    assert [path.name for path in modules if not path.name.startswith("_")] == ["py.typed"]
