"""A module's weights, and nested state as plain data: JSON, with the tensors set apart."""

from typing import Any

import numpy as np
import torch


def weights_of(model: torch.nn.Module) -> dict[str, Any]:
    """Its `state_dict`, and the buffers that this leaves out, since training may change them too."""
    return dict(model.named_buffers()) | model.state_dict()


def set_weights(model: torch.nn.Module, weights: dict[str, Any]) -> None:
    others = dict(model.named_buffers()).keys() - model.state_dict().keys()
    model.load_state_dict({name: value for name, value in weights.items() if name not in others})
    for name in others:
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, weights[name].to(model.get_buffer(name).device, copy=True))


def split(state: Any) -> tuple[Any, dict[str, torch.Tensor]]:
    """The layout as JSON, and a copy of each tensor on the CPU, named by its keys."""
    tensors = {}

    def layout(value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, torch.Tensor):
            name = "/".join(map(str, path))
            tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[key, layout(item, (*path, key))] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: [layout(item, (*path, index)) for index, item in enumerate(value)]}
        if isinstance(value, np.ndarray):
            return {"array": [value.tolist(), value.dtype.name]}
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(f"{path[-1]} is a {type(value).__name__}. A state_dict can hold only tensors and plain data.")

    return layout(state, ()), tensors


def joined(layout: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """The reverse of `split`."""
    match layout:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": items}:
            return {key: joined(item, tensors) for key, item in items}
        case {"list": items}:
            return [joined(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(joined(item, tensors) for item in items)
        case {"array": [values, dtype]}:
            return np.array(values, dtype)
    return layout
