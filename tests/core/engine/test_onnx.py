"""Converted ONNX files, against the modules that they were exported from and against ONNX's own expected results."""

import warnings
import weakref
from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest
import torch
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.nn import functional as F

from dashlab.engine.onnx_graph.convert import SUPPORTED, OnnxInput, convert
from dashlab.engine.onnx_graph.reading import operators_in
from dashlab.records.errors import InputError
from tests.support.onnx_models import EXAMPLES, export

# An example, its exporter and its opset.
EXPORTS = [
    "cnn-legacy-11", "cnn-dynamo-18", "encoder-legacy-14", "encoder-dynamo-23", "gpt2-legacy-17", "gpt2-dynamo-20",
    "bert-legacy-17", "bert-dynamo-20",
]  # fmt: skip
RECURRENT = "recurrent-legacy-17"  # torch's recurrent kernels fix the length when traced

# Where torch's kernels, which are what dashlab is there to measure, differ from ONNX's expected results.
DIFFERENT = (
    "test_training_dropout",  # random numbers
    "test_top_k_same_values",  # the order of ties
    "test_reduce_max_empty_set",  # the extremes of nothing
    "test_reduce_min_empty_set",
    "test_constant_pad_negative_pads",  # cutting off more than there is
    "test_lrn_float16_large",  # overflow
    "test_reduce_log_sum_exp_float16_large",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",  # counts what lies past the padding
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(1)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")

    @cache
    def exported(label):
        name, exporter, opset = label.split("-")
        path = folder / f"{label}.onnx"
        return EXAMPLES[name], export(EXAMPLES[name], path, exporter == "dynamo", int(opset)), path

    return exported


@pytest.fixture
def write(tmp_path):
    """Writes a file from ONNX's text form."""

    def write(text, names=(), opset=18, external=False, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> graph {text}')
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
        for node, name in zip(model.graph.node, names, strict=False):
            node.name = name
        path = tmp_path / "model.onnx"
        onnx.save(model, path, save_as_external_data=external, location="model.data", size_threshold=0)
        return path

    return write


def as_tuple(output):
    return output if isinstance(output, tuple) else (output,)


@pytest.mark.parametrize("label", [*EXPORTS, RECURRENT])
@pytest.mark.thorough
def test_an_export_computes_what_its_model_does_at_other_shapes(exported, label):
    example, original, path = exported(label)
    converted = convert(path)
    assert converted.notes == []
    for shape in example.shapes:
        inputs = example.inputs(*shape)
        torch.testing.assert_close(converted.module(*inputs), original(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("label", EXPORTS)
@pytest.mark.thorough
def test_sizes_stay_symbolic_under_fake_tensors(exported, label):
    example, original, path = exported(label)
    module, mode = convert(path).module, FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    real = example.inputs(*example.shapes[1])
    kinds = [DimDynamic.DUCK if axis in example.dynamic else DimDynamic.STATIC for axis in range(real[0].ndim)]
    inputs = [mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(kinds)) for tensor in real]
    with mode, enable_python_dispatcher():
        output = as_tuple(module(*inputs))[0]
    sizes = {
        inputs[0].shape[axis].node.expr: size for axis, size in zip(example.dynamic, example.shapes[2], strict=True)
    }
    formulas = [size.node.expr.subs(sizes) if isinstance(size, torch.SymInt) else size for size in output.shape]
    assert all(symbol.is_symbol for symbol in sizes)
    assert formulas == list(as_tuple(original(*example.inputs(*example.shapes[2])))[0].shape)


@pytest.mark.compiler
@pytest.mark.parametrize("label", ["cnn-dynamo-18", "encoder-legacy-14"])
@pytest.mark.thorough
def test_one_compiled_graph_serves_every_shape(exported, label):
    example, original, path = exported(label)
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        convert(path).module, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    with torch.no_grad():
        for shape in example.shapes[1:3]:
            inputs = example.inputs(*shape)
            torch.testing.assert_close(compiled(*inputs), original(*inputs), atol=1e-4, rtol=1e-4)
    assert len(graphs) == 1


@pytest.mark.parametrize("label", [*EXPORTS, RECURRENT])
def test_it_trains_in_bfloat16(exported, label):
    example, original, path = exported(label)
    module, inputs = convert(path).module.to(torch.bfloat16), example.inputs(*example.shapes[1])
    outputs = as_tuple(module(*(tensor.bfloat16() if tensor.is_floating_point() else tensor for tensor in inputs)))
    torch.testing.assert_close(outputs[0], as_tuple(original(*inputs))[0].bfloat16(), atol=0.1, rtol=0.1)
    sum(output.mean() for output in outputs).backward()
    assert {parameter.grad.dtype for parameter in module.parameters()} == {torch.bfloat16}


def test_gradients_are_those_of_the_original(exported):
    example, original, path = exported("encoder-legacy-14")
    module, inputs = convert(path).module, example.inputs(3, 9)
    [start] = [parameter for name, parameter in module.named_parameters() if name.endswith(".start")]
    ours = torch.autograd.grad(module(*inputs).square().sum(), start)
    torch.testing.assert_close(ours, torch.autograd.grad(original(*inputs).square().sum(), original.start))


def test_tensors_are_made_on_the_device_of_the_inputs(exported):
    example, _, path = exported("gpt2-legacy-17")
    module, devices = convert(path).module.to("meta"), set()
    for layer in module.children():
        layer.register_forward_hook(lambda _, __, output: devices.add(as_tuple(output)[0].device.type))
    module(*(tensor.to("meta") for tensor in example.inputs(3, 9)))
    assert devices == {"meta"}


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        case
        for case in cases
        if set(operators_in(case.model.graph)) <= SUPPORTED
        and all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        and not case.name.startswith(DIFFERENT)
        and "_expanded" not in case.name
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def as_tensor(value):
    array = as_array(value).copy()
    return torch.tensor(array.astype("float32")).bfloat16() if array.dtype.name == "bfloat16" else torch.tensor(array)


@pytest.mark.parametrize("stored", [False, True], ids=["on inputs", "on constants"])
def test_operators_give_the_results_that_onnx_expects_or_are_refused(node_cases, tmp_path, stored):
    """Small constants take the other path, that of shape arithmetic."""
    passed, wrong = Counter(), []
    for case in node_cases:
        (inputs, expected), model = case.data_sets[0], onnx.ModelProto()
        model.CopyFrom(case.model)
        if stored:
            for value, declared in zip(inputs, model.graph.input, strict=True):
                model.graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
        onnx.save(model, tmp_path / "case.onnx")
        try:
            module = convert(tmp_path / "case.onnx").module
        except InputError as error:
            wrong += [(case.name, error)] * ("does not support" not in str(error))
            continue
        try:
            outputs = as_tuple(module(*([] if stored else map(as_tensor, inputs))))
            for output, wanted in zip(outputs, map(as_tensor, expected), strict=True):
                tolerance = 2e-2 if wanted.dtype in (torch.float16, torch.bfloat16) else 1e-3
                torch.testing.assert_close(output, wanted, rtol=tolerance, atol=tolerance / 50, equal_nan=True)
            passed.update(operators_in(model.graph))
        except Exception as error:
            wrong.append((case.name, error))
    assert wrong == []
    assert passed.total() > 800  # or refusing everything would pass
    checked_elsewhere = {"GRU", "RandomNormalLike", "RandomUniformLike"}
    assert {name for name in SUPPORTED - passed.keys() if "Sequence" not in name} <= checked_elsewhere


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Conv <pads = [0, 2, 1, 0], strides = [2, 1], dilations = [1, 2]> (x, w)", 18),
        ('y = Conv <auto_pad = "SAME_UPPER", strides = [2, 3]> (x, w)', 18),
        ("y = ConvTranspose <pads = [0, 2, 1, 0], strides = [2, 2]> (x, w, b)", 18),
        ("y = MaxPool <kernel_shape = [3, 2], pads = [0, 1, 2, 0], strides = [2, 2]> (x)", 18),
        ("y = AveragePool <kernel_shape = [3, 3], pads = [0, 1, 2, 0], strides = [2, 2]> (x)", 18),
        ("y = ReduceMean <axes = [1, -1], keepdims = 0> (x)", 11),
        ("u = Unsqueeze <axes = [0, -1]> (x) y = Squeeze <axes = [0]> (u)", 11),
        ("a, y = Split <axis = 1, split = [1, 2]> (x)", 11),
        ("y = Slice <starts = [1, -4], ends = [2, 100], axes = [1, 3]> (x)", 9),
        ("a = SplitToSequence <axis = 2> (x) c = SequenceInsert (a, x) y = ConcatFromSequence <axis = 2> (c)", 18),
        ("a = SequenceConstruct (w, x) i = Constant <value_int = -1> () y = SequenceAt (a, i)", 18),
        ("s = Shape (x) n = Neg (s) c = Constant <value_int = 2> () y = Div (n, c)", 18),
    ],
)
def test_variants_that_onnx_has_no_case_for_match_its_reference(write, body, opset):
    weights = {"w": torch.randn(3, 3, 3, 3).numpy(), "b": torch.randn(3).numpy()}
    path = write(f"(float[n, 3, h, w] x) => (float[] y) {{ {body} }}", opset=opset, **weights)
    module, reference = convert(path).module, ReferenceEvaluator(onnx.load(path))
    for x in (torch.randn(2, 3, 7, 9), torch.randn(1, 3, 10, 8)):
        torch.testing.assert_close(module(x), torch.tensor(reference.run(None, {"x": x.numpy()})[0]))


def test_pooling_with_uneven_padding_rounds_up_as_torch_does(write):
    """The extra padding lies where no window reaches, so torch can say what to expect."""
    pooling = "<kernel_shape = [2], strides = [3], pads = [0, 1], ceil_mode = 1> (x)"
    path = write(f"(float[1, 2, n] x) => (float[] y, float[] z) {{ y = MaxPool {pooling} z = AveragePool {pooling} }}")
    for x in (torch.randn(1, 2, length) for length in (6, 7, 8)):
        expected = F.max_pool1d(x, 2, 3, ceil_mode=True), F.avg_pool1d(x, 2, 3, ceil_mode=True)
        torch.testing.assert_close(convert(path).module(x), expected)


def test_softmax_spans_all_later_axes_before_opset_13(write):
    x = torch.randn(2, 3, 4)
    module = convert(write("(float[2, 3, 4] x) => (float[] y) { y = Softmax (x) }", opset=11)).module
    torch.testing.assert_close(module(x), x.exp() / x.exp().sum((1, 2), keepdim=True))


def test_a_scale_that_float32_rounds_down_loses_no_pixel(write):
    path = write("(float[1, 1, n] x) => (float[] y) { y = Resize (x, , s) }", s=np.float32([1, 1, 0.7]))
    assert convert(path).module(torch.ones(1, 1, 10)).shape == (1, 1, 7)


def test_random_tensors_follow_their_distributions(write):
    body = "y = RandomNormalLike <mean = 3.0, scale = 2.0> (x) z = RandomUniformLike <low = 4.0, high = 6.0> (x)"
    y, z = convert(write(f"(float[n] x) => (float[] y, float[] z) {{ {body} }}")).module(torch.ones(10_000))
    assert [y.mean().item(), y.std().item(), z.min().item(), z.max().item()] == pytest.approx([3, 2, 4, 6], abs=0.1)


def test_a_branch_on_shapes_runs_one_side_without_reading_a_tensor(write):
    text = """(float[n] x) => (float[] y) {
        n = Size (x)
        long = Greater (n, limit)
        y = If (long) <
            then_branch = yes () => (float[] r) { t = own.Twice (x) r = Add (t, x) },
            else_branch = no () => (float[] r) { t = Neg (x) r = Concat <axis = 0> (t, x) }
        >
    }
    <domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add (a, a) }"""
    module, _, notes = convert(write(text, limit=2))
    assert notes == []
    assert module(torch.ones(3)).tolist() == [3, 3, 3]
    assert module(torch.ones(2)).tolist() == [-1, -1, 1, 1]
    with FakeTensorMode():
        assert module(torch.ones(2)).shape == (4,)


def test_a_shape_that_depends_on_values_runs_and_is_noted(write):
    module, _, [note] = convert(write("(float[n] x, int64[2] s) => (float[] y) { y = Reshape (x, s) }", ["fold"]))
    assert module(torch.ones(6), torch.tensor([3, 2])).shape == (3, 2)
    assert "decide a shape or a branch at fold" in note


def test_inputs_are_described_without_the_initializers(write):
    text = "(float[batch, ?, 3] x, float[3] w, bool[batch] m) => (float[] y) { y = Add (x, w) }"
    converted = convert(write(text, w=np.ones(3, "float32")))
    assert converted.inputs == [OnnxInput("x", ("batch", "", 3), "float32"), OnnxInput("m", ("batch",), "bool")]
    with pytest.raises(TypeError, match="takes 2 inputs, not 1"):
        converted.module(torch.ones(1, 1, 3))


def test_each_node_is_a_named_layer_that_holds_the_weights_it_uses_first(write):
    text = """(float[n, 3] x) => (float[] y) {
        a = MatMul (x, w)  b = BatchNormalization (a, scale, scale, mean, mean)  c = MatMul (b, w)
        s = Shape (c)  d = Reshape (c, s)  e = Mul (d, half)  y = Gather <axis = 1> (e, picks)
    }"""
    ones = np.ones(3, "float32")
    weights = {"w": np.diag(ones), "scale": ones, "mean": ones, "half": np.float32(0.5), "picks": np.zeros(99, "int64")}
    module = convert(write(text, ["/block.0/fc", "forward", "/block.0/fc", "shape", "", "a'); b("], **weights)).module
    calls = []
    for name, layer in module.named_modules():
        layer.register_forward_hook(lambda layer, *_, name=name: calls.append((name, type(layer).__name__)))
    module(torch.ones(2, 3))
    assert calls == [
        ("block_0_fc", "MatMul"), ("forward_1", "BatchNormalization"), ("block_0_fc_1", "MatMul"),
        ("Reshape", "Reshape"), ("a_b", "Mul"), ("Gather", "Gather"), ("", "Onnx"),
    ]  # fmt: skip
    assert [name for name, _ in module.named_parameters(remove_duplicate=False)] == ["block_0_fc.w", "forward_1.scale"]
    assert [name for name, _ in module.named_buffers()] == ["forward_1.mean", "Gather.picks"]


def test_an_intermediate_is_dropped_after_its_last_use(write):
    text = "(float[n] x) => (float[] y) { a = Exp (x) b = Sin (a) c = Cos (b) d = Add (a, c) y = Neg (d) }"
    module, outputs, alive = convert(write(text)).module, {}, []
    for name, layer in module.named_children():
        layer.register_forward_pre_hook(
            lambda *_: alive.append([name for name, ref in outputs.items() if ref() is not None])
        )
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: weakref.ref(output)}))
    module(torch.ones(4))
    assert alive == [[], ["Exp"], ["Exp", "Sin"], ["Exp", "Cos"], ["Add"]]


def test_views_stay_views(write):
    text = """(float[n, 6] x) => (float[] y) {
        a = Reshape (x, shape)  b = Transpose (a)  c = Slice (b, one, three)  d, e = Split <num_outputs = 2> (c)
        f = Gather (e, zero)  g = Unsqueeze (f, one)  h = Cast <to = 1> (g)  i = Dropout (h)  y = Expand (i, wide)
    }"""
    x = torch.randn(4, 6)
    y = convert(write(text, shape=[0, 2, 3], one=[1], three=[3], zero=0, wide=[5, 1])).module(x)
    assert torch.equal(y, x.view(4, 2, 3)[:, :, 2].T[:, None].expand(2, 5, 4))
    assert y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()


PRODUCT = "(float[n, 8] x) => (float[] y) { y = MatMul (x, w) }"


def test_weights_beside_the_file_are_loaded_and_absent_ones_get_stand_ins(write):
    weight = torch.randn(8, 5)
    path = write(PRODUCT, external=True, w=weight.numpy())
    module, _, notes = convert(path)
    assert notes == []
    assert torch.equal(module(torch.eye(8)), weight)

    path.with_name("model.data").unlink()
    module, _, [note] = convert(path)
    assert "model.data" in note
    assert [parameter.shape for parameter in module.parameters()] == [(8, 5)]
    assert module(torch.eye(8)).isfinite().all()


def test_data_outside_the_folder_is_not_read(write, tmp_path):
    model = onnx.load(write(PRODUCT, external=True, w=np.full((8, 5), 7, "float32")), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../model.data"
    (tmp_path / "upload").mkdir()
    (tmp_path / "upload/model.onnx").write_bytes(model.SerializeToString())
    module, _, [note] = convert(tmp_path / "upload/model.onnx")
    assert "../model.data" in note
    assert module(torch.eye(8)).max() < 7


def test_stand_ins_for_a_huge_model_take_no_memory(write):
    path = write(PRODUCT, external=True, w=np.ones((8, 5), "float32"))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[1] = 2**25
    path.write_bytes(model.SerializeToString())
    path.with_name("model.data").unlink()
    before = psutil.Process().memory_info().rss
    [weight] = convert(path).module.parameters()
    assert psutil.Process().memory_info().rss - before < weight.nbytes / 10


def test_an_absent_tensor_that_decides_a_shape_is_refused(write):
    path = write("(float[6] x) => (float[] y) { y = Reshape (x, s) }", external=True, s=[2, 3])
    path.with_name("model.data").unlink()
    with pytest.raises(InputError, match=r"model\.onnx needs its data file model\.data beside it"):
        convert(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"import torch\n", "is not an ONNX file"),
        (lambda data: data[: len(data) // 2], "is not an ONNX file, or is cut short"),
        (lambda data: data.replace(b"\x08\x08\x08\x05", b"\x08\x08\x08\x06"), "is damaged"),
    ],
    ids=["empty", "text", "truncated", "too few numbers"],
)
def test_a_damaged_file_is_refused(write, damage, message):
    path = write(PRODUCT, w=np.ones((8, 5), "float32"))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"^model\.onnx {message}"):
        convert(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "a = Det (x) b = own.Relu (a) c = Det (b) y = If (c) <then_branch = g () => (float r) { r = DFT (x) }>",
            "uses operators that dashlab does not support: DFT, Det, own.Relu.",
        ),
        ('y = Pad <mode = "spiral"> (x, x)', "uses Pad with mode='spiral' (node first), which dashlab does not"),
        ("y = Add <broadcast = 1> (x, x)", "uses Add with the attribute broadcast"),
        ("y = GRU (x, x, x)", "uses GRU with linear_before_reset=0"),
        ("y = LSTM (x, x, x, x, x)", "uses LSTM with the input sequence_lens"),
        ("a, b, c, y = Attention (x, x, x)", "uses Attention with 4 outputs"),
        ("y = Cast <to = 8> (x)", "has tensors of type STRING"),
        ("y = Concat (x, x)", "has a malformed Concat node"),
        ("y = Relu (z)", "uses the value 'z' before any node makes it."),
    ],
)
def test_what_is_not_implemented_is_refused_before_running(write, body, message):
    with pytest.raises(InputError) as refusal:
        convert(write(f"(float[n] x) => (float[] y) {{ {body} }}", ["first"]))
    assert str(refusal.value).startswith(f"model.onnx {message}")


def test_a_function_that_calls_itself_is_refused(write):
    function = '<domain: "own", opset_import: ["": 18, "own": 1]> Again (a) => (b) { b = own.Again (a) }'
    with pytest.raises(InputError, match=r"^model\.onnx is damaged"):
        convert(write(f"(float[n] x) => (float[] y) {{ y = own.Again (x) }} {function}"))
