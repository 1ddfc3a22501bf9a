"""The `ai.onnx.ml` nodes of linear models."""

import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import import_model, model
from support.onnx_runtime import check_against_runtime

X = np.float32([[1, -2, np.nan], [0, 0, 0], [-3, -1, -0.5], [0.25, 4, 2]])
IMPUTED = (
    """i = ai.onnx.ml.Imputer<imputed_value_floats=[1.0,2.0,3.0], replaced_value_float=nan>(x)"""
)
WEIGHTS = "coefficients=[1.0,-2.0,0.5,0.0,1.0,1.0], intercepts=[0.5,-1.0]"


def ml_model(body, outputs="y", **constants):
    proto = model("float[n,3] x", f"{IMPUTED} {body}", outputs, **constants)
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    return proto


@pytest.mark.parametrize("transform", ["SOFTMAX", pytest.param("LOGISTIC", marks=pytest.mark.slow)])
def test_a_classifier_gives_labels_and_scores(transform):
    body = f"""s = ai.onnx.ml.Scaler<offset=[1.0,0.0,-1.0], scale=[0.5,2.0,1.0]>(i)
        y, p = ai.onnx.ml.LinearClassifier<
            {WEIGHTS}, classlabels_ints=[7,3], post_transform="{transform}">(s)
        z = ai.onnx.ml.ArrayFeatureExtractor(table, y)"""
    check_against_runtime(ml_model(body, "y, p, z", table=(8,)), {"x": X})


def test_norms_leave_a_row_of_zeros():
    body = f"""a = ai.onnx.ml.Normalizer<norm="MAX">(i) b = ai.onnx.ml.Normalizer<norm="L1">(i)
        c = ai.onnx.ml.Normalizer<norm="L2">(i) d = ai.onnx.ml.Binarizer<threshold=0.25>(i)
        s = Sum(a, b, c, d) y = ai.onnx.ml.LinearRegressor<{WEIGHTS}, targets=2>(s)"""
    check_against_runtime(ml_model(body), {"x": X})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(i)", "'zipmap': False"),
        (
            f'y, p = ai.onnx.ml.LinearClassifier<{WEIGHTS}, classlabels_strings=["a","b"]>(i)',
            "strings",
        ),
    ],
)
def test_dicts_and_strings_are_refused(node, message):
    with pytest.raises(ModelError, match=message):
        import_model(ml_model(node))


def test_one_feature_is_not_stretched_to_fit_several_scales():
    body = "c = ReduceSum(i, one) y = ai.onnx.ml.Scaler<offset=[0.0], scale=[1.0,2.0]>(c)"
    with pytest.raises(ModelError, match="2 and 1 should be the same"):
        import_model(ml_model(body, one=[1]))
