"""A Griffe extension for the one way in which our docstrings depart from Google's style."""

import re

import griffe

_SEVERAL_NAMES = re.compile(r"^ {4}\w+(, \w+)+:", re.MULTILINE)


class SeveralNames(griffe.Extension):
    """An entry such as `n_step, gamma: ...` has several names. After a plain space, Griffe expects a type."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _SEVERAL_NAMES.sub(
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )
