"""Moves a model from the meta device to a real one, where its parameters take no room until they are read."""

import torch

from ._library import Error


def _computed_buffers(model: torch.nn.Module, path: str, device: torch.device) -> dict[str, torch.Tensor]:
    """Those of one module that no file holds, such as rotary frequencies, as its initializer makes them."""
    module = model.get_submodule(path)
    held = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
    lacking = {name: x for name, x in held.items() if x is not None and x.is_meta}
    if not lacking:
        return {}
    made = []
    try:
        for filling in (0, 1):  # what differs between the two was not written
            module._buffers |= {
                name: torch.full_like(x, filling, device=device) for name, x in lacking.items()
            }
            with torch.no_grad(), torch.random.fork_rng([]):
                if hasattr(model, "_init_weights"):
                    model._init_weights(module)
                elif hasattr(module, "reset_parameters"):
                    module.reset_parameters()
            made.append({name: module.get_buffer(name) for name in lacking})
    finally:
        module._buffers |= lacking
    for name in lacking:
        if not torch.equal(made[0][name], made[1][name]):
            raise Error(
                f"the buffer {path}.{name} is on the meta device, and no file holds it; "
                "give it its value, or have the module's reset_parameters do so"
            )
    return made[0]


def leave_meta(model: torch.nn.Module, device: torch.device) -> None:
    """Tensors keep their identity, so an optimizer that holds them still does. A refusal changes nothing."""
    computed = {module: _computed_buffers(model, path, device) for path, module in model.named_modules()}
    for module, buffers in computed.items():
        module._buffers |= buffers
    for x in (x for x in model.buffers() if x.is_meta):
        torch.utils.swap_tensors(x, torch.empty(x.shape, dtype=x.dtype, device=device))
    for x in (x for x in model.parameters() if x.is_meta):
        real = torch.nn.Parameter(torch.empty(x.shape, dtype=x.dtype, device=device), x.requires_grad)
        real.untyped_storage().resize_(0)
        torch.utils.swap_tensors(x, real)
