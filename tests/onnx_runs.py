"""Running a bare graph in ONNX Runtime."""

import onnxruntime
from onnx import helper

from branchwork.circuits.backends import onnx_graph
from branchwork.circuits.backends.onnx_arrays import Arrays, Tensor
from branchwork.model import export


def in_onnx(graph, inputs):
    xp = Arrays()
    given = [Tensor(xp, f"x{k}", x.shape[1:], True) for k, x in enumerate(inputs)]
    ends = given, onnx_graph.write(xp, graph, given)
    ends = [list(map(onnx_graph.declared, tensors)) for tensors in ends]
    model = helper.make_model(
        helper.make_graph(xp.nodes, "test", *ends, xp.constants),
        opset_imports=[helper.make_opsetid("", export.OPSET)],
        ir_version=export.IR_VERSION,
    )
    feed = {x.name: array * 1.0 for x, array in zip(given, inputs, strict=True)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
