"""ONNX Runtime with a planted fault: it folds a batch norm into its convolution with the wrong epsilon."""

import onnx

from graph_validate.model.onnx.runner import OnnxRunner


class FusingRunner(OnnxRunner):
    def compute(self, feeds, keys, unfolded):
        model, right = onnx.load(self.path), self.path
        for node in model.graph.node:
            if node.op_type == "BatchNormalization" and node.input[0] not in keys:
                node.attribute.append(onnx.helper.make_attribute("epsilon", 0.01))
        onnx.save(model, f"{right}.fused")
        return OnnxRunner(f"{right}.fused", self.device, self.threads).compute(feeds, keys, unfolded)


open_backend = FusingRunner
