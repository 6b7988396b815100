"""A model and its support as one ONNX file."""

import copy
import json
import logging
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fsl.errors import FslError, UsageError
from fsl.models.embedder import Embedder
from fsl.predicting.classifier import Classifier
from fsl.predicting.support import Support
from fsl.storage import Location


class _FromImages(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, familiarity = self.classifier(self.classifier.embedder(images))
        return logits.softmax(-1), logits.argmax(-1), familiarity


def export_onnx(embedder: Embedder, support: Support, name: str, file: Location) -> None:
    model, classes = embedder.model, support.classes
    with torch.no_grad():
        head = Classifier(copy.deepcopy(embedder).cpu(), support, name)
    if head.shortlist and model.keeps_images:
        raise UsageError(
            f"With more than {head.shortlist} classes, {model.settings.method} is fitted anew for "
            "each query, which ONNX cannot do. Export fewer classes, or give --head whitened."
        )
    size = model.dimensions.image_size
    graph = _traced(_FromImages(head).eval(), torch.rand(3, 3, size, size), model.settings.method)
    names = onnx.numpy_helper.from_array(np.array(classes, object), "class_names")
    graph.graph.initializer.append(names)
    graph.graph.node.append(onnx.helper.make_node("Gather", [names.name, "indices"], ["labels"]))
    graph.graph.output[1].CopyFrom(
        onnx.helper.make_tensor_value_info("labels", onnx.TensorProto.STRING, ["batch"])
    )
    # The exporter's notes on each node hold this machine's paths.
    for node in graph.graph.node:
        del node.metadata_props[:]
    framing = model.dimensions.preprocessing.framing
    facts = {
        "format_version": 2,
        "classes": classes,
        "shortlist": head.shortlist,
        "framing": framing,
        "head": name,
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in facts.items()})
    graph.doc_string = (
        f"images: the {framing} picture as a square, in RGB from 0 to 1, [batch, 3, {size}, {size}]"
    )
    file.write(graph.SerializeToString())


def _traced(module: nn.Module, example: Tensor, method: str) -> onnx.ModelProto:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["images"],
                output_names=["probabilities", "indices", "familiarity"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise FslError(f"torch cannot export this {method} model: {error.__cause__}") from error
    assert program
    graph: onnx.ModelProto = program.model_proto
    # The exporter falls back on the example's size without a word.
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise FslError(f"This {method} model fixes its batch size. Use x.shape[0], and not len(x).")
    return graph
