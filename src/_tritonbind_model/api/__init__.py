"""What a `model.py` sees. It needs only NumPy and `_platform`, so a worker can import it."""

from typing import Any, TypeAlias

# Typeshed's idiom for a result that can be None, but that callers rightly use unchecked: a model
# knows the names in its own configuration. The other half of the union is still checked.
MaybeNone: TypeAlias = Any
