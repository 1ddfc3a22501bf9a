"""Both promises, for a model's library: its C interface, its loader and its files stay the same."""

import json
import re
import struct

import pytest

from support.export import models
from support.export.helpers import import_loader, run

# A later release may add to each of these, and may change none.
DECLARATIONS = """
struct model_weights; struct model_context;
struct model_tensor { const char *name; const char *dtype; int rank; };
struct model_signature { int dim_count, input_count, output_count; const char *const *dims;
    const struct model_tensor *inputs, *outputs; };
struct model_input { const void *data; size_t bytes; };
struct model_output { void *data; size_t bytes; };
const struct model_signature *model_describe(void);
int model_input_shape(int index, const int64_t *dims, int64_t *shape, size_t *bytes);
int model_output_shape(int index, const int64_t *dims, int64_t *shape, size_t *bytes);
int model_open_weights(const char *path, struct model_weights **weights);
void model_close_weights(struct model_weights *weights);
const char *model_target(const struct model_weights *weights);
int model_create_context(struct model_weights *weights, struct model_context **context);
void model_free_context(struct model_context *context);
int model_run(struct model_context *context, const int64_t *dims,
    const struct model_input *inputs, const struct model_output *outputs);
const char *model_last_error(void);
void model_set_num_threads(int n);
"""
LOADER = {"Error", "dims", "inputs", "outputs", "run", "set_num_threads", "target"}
MANIFEST = {"format", "kind", "name", "library", "weights", "dims", "inputs", "outputs", "targets"}
FILES = """libmodel.so libmodel.a model.weights model.h model.py model.json modelConfig.cmake
    model.pc"""


@pytest.fixture
def folder(tmp_path_factory):
    return models.shared_encoder(tmp_path_factory.getbasetemp())


def test_the_library_has_the_promised_interface(folder):
    code = re.sub(r"/\*.*?\*/|#[^\n]*", "", (folder / "model.h").read_text(), flags=re.DOTALL)
    assert code.split() == ["extern", '"C"', "{", *DECLARATIONS.split(), "}"]
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", folder / "libmodel.so")
    assert set(symbols.split()) == set(re.findall(r"(\w+)\(", DECLARATIONS))


def test_it_has_the_promised_files_and_loader(folder):
    assert {path.name for path in folder.iterdir()} >= set(FILES.split())
    assert set(import_loader(folder / "model.py").__all__) >= LOADER


def test_the_manifest_and_the_weights_have_the_promised_formats(folder):
    manifest = json.loads((folder / "model.json").read_text())
    assert (manifest["format"], manifest["kind"], manifest["dims"]) == (1, "model", ["n", "k", "m"])
    assert manifest["inputs"][0] == {"name": "ids", "dtype": "int64", "shape": ["n"]}
    (target,) = manifest["targets"]
    step = next(one for one in target["steps"] if "embed" in one["nodes"])
    assert manifest.keys() >= MANIFEST and "name" in target and "op" in step
    assert step["kernels"][0].keys() >= {"when", "template", "config", "is_tuned"}
    assert len(target["requirements"]) == 1

    described = manifest["weights"]
    weights, identity = (folder / described["file"]).read_bytes(), described["identity"]
    assert (described["format"], described["bytes"], len(weights) % 256) == (1, len(weights), 0)
    header = b"OPATWGTS", 1, len(weights), bytes.fromhex(identity), bytes(200)
    assert struct.unpack_from("<8sQQ32s200s", weights) == header
