"""A network as plain data, and back. Model files hold these, so old ones must keep working."""

from typing import Any

from torch import Tensor, nn

from tabaug.layout import Layout
from tabaug.nn import BACKBONES, Backbone, Ensemble, Predictor
from tabaug.nn.blank import Blank
from tabaug.nn.constants import Constants

type Network = Backbone | Predictor | Ensemble


def backbone_of(network: nn.Module) -> Backbone:
    """The network itself, or what a predictor sits on."""
    return next(module for module in network.modules() if isinstance(module, Backbone))


def describe(network: nn.Module) -> dict[str, Any]:
    """What `rebuild` needs beside the layout, the targets and the weights, for JSON."""
    backbone = backbone_of(network)
    name = next(name for name, cls in BACKBONES.items() if type(backbone) is cls)
    config = backbone.config | {"constants": backbone.constants._asdict()}
    top = None if network is backbone else type(network).__name__
    return {"backbone": name, "config": config, "top": top, "rank": getattr(network, "rank", None)}


def rebuild(
    description: dict[str, Any], layout: Layout, weights: dict[str, Tensor], targets: Any = None
) -> Network:
    """The network for `targets` on the CPU, in evaluation mode, with a copy of `weights`.

    The description may come from a damaged file, so its sizes get no more memory than `weights` has.
    """
    config = {**description["config"]}
    config["constants"] = Constants(**config["constants"])
    if config["n_layers"] > len(weights):
        raise ValueError(f"it has {len(weights)} tensors for {config['n_layers']} layers")
    with Blank(sum(weight.numel() for weight in weights.values())):
        network: Any = BACKBONES[description["backbone"]](layout, **config)
        if description["top"] == "Ensemble":
            network = Ensemble(network, targets, description["rank"])
        elif description["top"] == "Predictor":
            network = Predictor(network, targets.width)
    network.load_state_dict(weights)
    return network.eval()


def portable_copy(network: nn.Module, targets: Any = None) -> Network:
    """A copy on the CPU that is tied to no back end."""
    return rebuild(describe(network), backbone_of(network).layout, network.state_dict(), targets)


def use_backend(network: nn.Module, backend: str) -> None:
    """Makes all of the network's ops take that back end."""
    if backbone_of(network).backend != backend:
        for module in network.modules():
            if hasattr(module, "backend"):
                module.backend = backend  # type: ignore[assignment]
