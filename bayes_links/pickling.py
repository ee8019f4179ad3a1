"""Standard pickling of dataclasses whose fields hold lambdas or closures."""

import pickle
from dataclasses import fields
from typing import Any


def reduce_with_functions(instance: Any) -> tuple[object, ...]:
    """A result for `__reduce__`. Functions that cannot be imported are pickled by value."""
    import cloudpickle

    values = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return _restore_instance, (type(instance), cloudpickle.dumps(values))


def _restore_instance(dataclass_type: type, pickled_fields: bytes) -> Any:
    return dataclass_type(**pickle.loads(pickled_fields))
