"""Signatures and annotations, even those that name what is not defined.

From Python 3.14 an annotation is evaluated when it is first asked for, so it may name a class that is defined
later, or only for type checkers. Such a name comes back as a `ForwardRef`, as if it had been quoted.
"""

import functools
import inspect
import sys

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    annotations = functools.partial(inspect.get_annotations, format=Format.FORWARDREF)
else:
    signature = inspect.signature
    annotations = inspect.get_annotations
