"""A model as an ONNX file, checked against ONNX Runtime."""

import json
import math
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from branchwork.circuits.backends import onnx_graph
from branchwork.circuits.backends.onnx_arrays import REAL, Arrays, Tensor
from branchwork.errors import BranchworkError
from branchwork.model import prediction
from branchwork.model.meshes.fixing import trunk_of_points
from branchwork.model.parts import ModelParts
from branchwork.runtime import files, progress

OPSET, IR_VERSION = 18, 8
MOST_NUMBERS = 2**28 - 2**20  # A protocol buffer holds 2 GiB.
AGREEMENT = 1e-7  # ONNX Runtime must agree with the model to this share of the largest value.


def export(model: ModelParts, path: files.PathLike, summary: dict[str, Any]) -> dict[str, Any]:
    """Write the file, with the `summary` as metadata, and return its shapes and check."""
    if not model.inputs:
        raise BranchworkError(
            "The model's only input is the shape, so on a fixed mesh it is one constant field. "
            "Save the result of predict() instead."
        )
    if (stored := model.branch.graph.stored + model.trunk.graph.stored) > MOST_NUMBERS:
        raise BranchworkError(
            f"The model holds {stored:.2g} numbers, and an ONNX file at most {MOST_NUMBERS:.2g}. "
            "Export a smaller model."
        )
    with files.atomic(path) as draft:
        progress.report("Writing ONNX")
        graph = _graph(model)
        opsets = [helper.make_opsetid("", OPSET)]
        written = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="branchwork"
        )
        sensors = {k: x.sensors.tolist() for k, x in model.inputs.items() if x.sensors is not None}
        facts = {"summary": summary, "sensors": sensors}
        helper.set_model_props(written, {name: json.dumps(x) for name, x in facts.items()})
        onnx.checker.check_model(written)
        draft.write_bytes(written.SerializeToString())
        progress.report("Checking it with ONNX Runtime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(draft, options, ["CPUExecutionProvider"])
        difference = _difference(model, session)
        if np.isnan(difference):
            raise BranchworkError(
                "ONNX Runtime gave NaN, so nothing was written. ONNX solves a linear system by "
                "iteration, which a fine mesh or a high contrast can defeat. Export on a coarser "
                "mesh, or use predict()."
            )
        if difference > AGREEMENT:
            raise BranchworkError(
                f"ONNX Runtime's values differ from the model's by {difference:.1e} of the "
                "largest, so nothing was written. Upgrade onnxruntime, or use predict()."
            )
    return {
        "inputs": {x.name: x.shape for x in session.get_inputs()},
        "outputs": {x.name: x.shape for x in session.get_outputs()},
        "difference": difference,
    }


def _graph(model: ModelParts) -> onnx.GraphProto:
    xp, taken = Arrays(), {"points"}

    def unused(name: str) -> str:
        name = name.lstrip("/")
        while name in taken or not name:
            name += "_"
        taken.add(name)
        return name

    inputs = [Tensor(xp, unused(name), spec.shape, True) for name, spec in model.inputs.items()]
    points = Tensor(xp, "points", (model.domain.dimension,), True)
    declared = [onnx_graph.declared(x, "batch") for x in inputs]
    declared.append(onnx_graph.declared(points, "count"))
    values, outputs, start = _values(xp, model, inputs, points), [], 0
    for name, shape in model.outputs.items():
        channels = np.arange(start, start := start + math.prod(shape)).reshape(shape)
        picks = [values, xp.asarray(channels).name]
        xp.nodes.append(helper.make_node("Gather", picks, [name := unused(name)], axis=2))
        outputs.append(helper.make_tensor_value_info(name, REAL, ["batch", "count", *shape]))
    return helper.make_graph(xp.nodes, "DeepONet", declared, outputs, xp.constants)


def _values(xp: Arrays, model: ModelParts, inputs: list[Tensor], points: Tensor) -> str:
    """Branch times trunk, as (batch, count, channels)."""
    (branch,) = onnx_graph.write(xp, model.branch.graph, inputs)
    branch = branch.reshape((model.p, math.prod(branch.shape[1:])))
    if model.domain.periodic.any():
        periods = model.domain.periods
        turns = xp.floor((points - model.domain.low) / np.where(periods, periods, 1))
        points = points - turns * periods
    trunk, *indices = onnx_graph.write(xp, trunk_of_points(model), [points])
    if indices:
        near = xp.emit("Gather", branch, indices[0].astype(int), axis=1)
        terms = xp.emit("Mul", near, trunk.reshape((*trunk.shape, 1)))
        values = xp.emit("ReduceSum", terms, [2], keepdims=0)
    else:
        values = xp.emit("MatMul", trunk, branch)
    return xp.emit("Max", values, 0.0) if model.positive else values


def _difference(model: ModelParts, session: onnxruntime.InferenceSession) -> float:
    """The largest disagreement on two typical inputs, relative to each output's largest value."""
    random, domain = np.random.default_rng(0), model.domain
    inputs = {name: spec.examples(2) for name, spec in model.inputs.items()}
    points = random.uniform(domain.low, domain.high, (30, domain.dimension))
    points = np.vstack([points, domain.low, domain.high])
    if model.meshing:  # The box may be mostly empty.
        corners = model.meshing.elements.nodes[random.choice(model.meshing.elements.cells, 30)]
        points = np.einsum("qk,qkd->qd", random.dirichlet(np.ones(corners.shape[1]), 30), corners)
    batch = prediction.gather(model, inputs)
    found = prediction.predict(model, batch, points, extrapolate=not model.built)
    names = [x.name for x in session.get_inputs()]
    theirs = session.run(None, dict(zip(names, [*inputs.values(), points], strict=True)))
    pairs = zip(model.by_output(found.values).values(), theirs, strict=True)
    known = [(a[~np.isnan(a)], b[~np.isnan(a)]) for a, b in pairs]  # The file has no mask.
    gaps = [np.abs(a - b).max(initial=0) / (np.abs(a).max(initial=0) or 1) for a, b in known]
    return float(np.max(gaps))
