"""A model in PyTorch, by the formulas of docs/export.md. Its operations all have an ONNX form."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._model import Model

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu-tanh": partial(nn.GELU, approximate="tanh"),
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def scaled(value: Tensor, center: Tensor, scale: Tensor) -> Tensor:
    return (value - center) * scale


def squashed(value: Tensor, center: Tensor, scale: Tensor) -> Tensor:
    z = scaled(value, center, scale).clamp(-1e9, 1e9)
    return z / (1 + z * z / 9).sqrt()


def ramp(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ((value - low) / (high - low)).clamp(0, 1) - 0.5


def angle(value: Tensor, center: Tensor, turns: Tensor) -> Tensor:
    turned = scaled(value, center, turns)
    return (2 * math.pi * (turned - turned.floor())).float()


def sine(value: Tensor, center: Tensor, turns: Tensor) -> Tensor:
    return angle(value, center, turns).sin()


def cosine(value: Tensor, center: Tensor, turns: Tensor) -> Tensor:
    return angle(value, center, turns).cos()


def equals(value: Tensor, category: Tensor) -> Tensor:
    return value == category


def flag(value: Tensor) -> Tensor:
    return value.isnan()


def number_inputs(column: dict[str, Any]) -> list[tuple[Any, ...]]:
    """A formula and its constants, for each input that a number, a date or a time gives."""
    center, edges = column["center"], column.get("edges", [])
    inputs: list[tuple[Any, ...]] = [
        (squashed if column.get("clip") else scaled, center, column["scale"])
    ]
    inputs += [(ramp, low, high) for low, high in zip(edges, edges[1:])]
    inputs += [(wave, center, t) for t in column.get("turns", []) for wave in (sine, cosine)]
    return [*inputs, (flag,)] if column.get("flag") else inputs


class Formula(nn.Module):
    """All the inputs that one formula gives, so that the graph does not grow with the columns."""

    def __init__(self, function: Callable[..., Tensor], uses: list[tuple[Any, ...]]) -> None:
        super().__init__()
        self.function = function
        self.columns = nn.Buffer(torch.tensor([use[0] for use in uses]))
        constants = torch.tensor([use[1:] for use in uses], dtype=torch.float64)
        self.constants = nn.Buffer(constants.T.contiguous())

    def forward(self, rows: Tensor) -> Tensor:
        constants = [self.constants[i] for i in range(len(self.constants))]
        return self.function(rows.index_select(1, self.columns), *constants).float()


class Encoder(nn.Module):
    def __init__(self, model: Model, features: list[dict[str, Any]]) -> None:
        super().__init__()
        fill = []
        inputs: list[tuple[Any, ...]] = []  # a formula, its column and its constants
        for index, column in enumerate(features):
            if column["type"] == "category":
                numbers = {name: model.category(index, name) for name in column["categories"]}
                fill.append(numbers.get("", -1))
                own = [(equals, number) for number in numbers.values()]
            else:
                fill.append(column["center"])
                own = number_inputs(column)
            inputs += [(function, index, *constants) for function, *constants in own]
        functions = list(dict.fromkeys(function for function, *_ in inputs))
        self.formulas = nn.ModuleList(
            Formula(function, [use[1:] for use in inputs if use[0] is function])
            for function in functions
        )
        kinds = torch.tensor([functions.index(use[0]) for use in inputs])
        self.order = nn.Buffer(kinds.argsort(stable=True).argsort())
        self.fill = nn.Buffer(torch.tensor(fill, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        filled = torch.where(rows.isnan(), self.fill, rows)
        parts = [formula(rows if formula.function is flag else filled) for formula in self.formulas]
        return torch.cat(parts, dim=1).index_select(1, self.order)


class Decoder(nn.Module):
    def __init__(self, encoding: dict[str, Any]) -> None:
        super().__init__()
        self.task, self.loss = encoding["task"], encoding.get("loss")
        self.each = len(encoding.get("quantiles", [])) or 1
        if self.task == "regress":
            units = [
                (t["center"], t["scale"] or math.inf, 0 if t.get("nonnegative") else -math.inf)
                for t in encoding["targets"]
            ]
            self.units = nn.Buffer(torch.tensor(units, dtype=torch.float64).T[:, :, None].clone())

    def forward(self, outputs: Tensor) -> Tensor:
        if self.task != "regress":
            return outputs.softmax(dim=1) if self.task == "classify" else outputs.sigmoid()
        values = (outputs.exp() if self.loss == "poisson" else outputs).unflatten(
            1, (-1, self.each)
        )
        if self.each > 1:
            values = values.sort().values
        center, scale, least = self.units[0], self.units[1], self.units[2]
        return torch.maximum(center + values / scale, least).flatten(1)


def net_of(model: Model, member: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for weight, bias in model.weights(member):
        linear = nn.Linear(weight.shape[1], len(weight), device="meta")  # draws no random numbers
        linear.weight, linear.bias = (nn.Parameter(torch.from_numpy(a)) for a in (weight, bias))
        layers += [linear, ACTIVATIONS[model.net(member)["activation"]]()]
    return nn.Sequential(*layers[:-1])


class Blend(nn.Module):
    """From [rows, inputs], as Model.rows gives them, to [rows, outputs] in float64."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.encoders, self.nets, self.decoders = nn.ModuleDict(), nn.ModuleList(), nn.ModuleList()
        self.sources, shares = [], []
        for member in range(model.shape["members"]):
            net, encoding = model.net(member), model.encoding(member)
            if net["inputs_of"] == member:
                self.encoders[str(member)] = Encoder(model, encoding["features"])
            self.nets.append(net_of(model, member))
            self.decoders.append(Decoder(encoding))
            self.sources.append(str(net["inputs_of"]))
            shares.append(net["share"])
        self.shares = nn.Buffer(torch.tensor(shares, dtype=torch.float64)[:, None, None])

    def forward(self, rows: Tensor) -> Tensor:
        inputs = {name: encoder(rows.double()) for name, encoder in self.encoders.items()}
        members = [
            decoder(net(inputs[source]).double())
            for source, net, decoder in zip(self.sources, self.nets, self.decoders)
        ]
        return (torch.stack(members) * self.shares).sum(dim=0)
