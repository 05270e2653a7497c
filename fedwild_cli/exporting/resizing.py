"""An ONNX graph that fits an image into the model's square as Pillow does, to the bit for uint8.

ONNX's own Resize is off by one grey level in up to a quarter of the values, which moves an OOD
score by far more than the export's tolerance.
"""

import onnx
import onnx.inliner

from fedwild.data.options import InputSpec
from fedwild_cli.exporting.tracing import IR_VERSION, OPSET

FIXED_POINT = 2**22
"""Pillow rounds its filter to multiples of one over this."""

# `Rows` resizes the first of two axes. Each output row is a weighted sum of a few input rows,
# under a triangle that widens when the image shrinks. Pad is given every axis, since ONNX Runtime
# overlooks a list of some when it moves a transposition.
_GRAPH = """
<ir_version: {ir_version}, opset_import: ["": {opset}, "fedwild": 1]>
resize ({type}[batch, height, width, {channels}] {source})
    => ({type}[batch, {size}, {size}, {channels}] {target}) {{
    whole_one = Constant<value_ints = [1]>()
    whole_two = Constant<value_ints = [2]>()
    side = Constant<value_ints = [{size}]>()
    none = Constant<value_ints = [0]>()
    sides = Shape<start = 1, end = 3>({source})
    reference = {reference}(sides)
    scaled = Mul(sides, side)
    doubled = Mul(scaled, whole_two)
    raised = Add(doubled, reference)
    divisor = Mul(reference, whole_two)
    nearest = Div(raised, divisor)
    fitted = Max(nearest, whole_one)
    new_height, new_width = Split<num_outputs = 2>(fitted)

    by_column = Transpose<perm = [2, 0, 1, 3]>({source})
    narrowed = fedwild.Rows(by_column, new_width)
    by_row = Transpose<perm = [2, 1, 0, 3]>(narrowed)
    small = fedwild.Rows(by_row, new_height)
    upright = Transpose<perm = [1, 0, 2, 3]>(small)

    spare = Sub(side, fitted)
    before = Div(spare, whole_two)
    after = Sub(spare, before)
    pads = Concat<axis = 0>(none, before, none, none, after, none)
    {target} = Pad(upright, pads)
}}

<domain: "fedwild", opset_import: ["": {opset}]>
Rows (image, wanted) => (resized) {{
    zero = Constant<value = double {{0}}>()
    half = Constant<value = double {{0.5}}>()
    one = Constant<value = double {{1}}>()
    second_axis = Constant<value_ints = [1]>()
    image_axes = Constant<value_ints = [2, 3, 4]>()

    whole_size = Squeeze(wanted)
    size = Cast<to = 11>(whole_size)
    shape = Shape<end = 1>(image)
    count = Squeeze(shape)
    length = Cast<to = 11>(count)
    scale = Div(length, size)
    reach = Max(scale, one)
    slope = Div(one, reach)
    rows = Range(zero, size, one)
    column = Unsqueeze(rows, second_axis)
    middles = Add(column, half)
    centres = Mul(middles, scale)

    edges = Sub(centres, reach)
    rounded_edges = Add(edges, half)
    inner_edges = Max(rounded_edges, zero)
    whole_edges = Cast<to = 7>(inner_edges)
    firsts = Cast<to = 11>(whole_edges)
    span = Sum(reach, reach, one)
    steps = Range(zero, span, one)
    taps = Add(firsts, steps)

    offsets = Sub(taps, centres)
    distances = Add(offsets, half)
    sloped = Mul(distances, slope)
    falls = Abs(sloped)
    heights = Sub(one, falls)
    triangle = Max(heights, zero)
    is_inside = Less(taps, length)
    inside = Cast<to = 11>(is_inside)
    kernel = Mul(triangle, inside)
    total = ReduceSum(kernel, second_axis)
    shares = Div(kernel, total)

    safe_taps = Mul(taps, inside)
    indices = Cast<to = 7>(safe_taps)
    picked = Gather(image, indices)
{weighted_sum}
}}
"""
_SUM_OF_FLOATS = """
    weights = Unsqueeze(shares, image_axes)
    values = Cast<to = 11>(picked)
    terms = Mul(values, weights)
    sums = ReduceSum<keepdims = 0>(terms, second_axis)
    resized = Cast<to = 1>(sums)
"""
_SUM_OF_BYTES = f"""
    unit = Constant<value = double {{{FIXED_POINT}}}>()
    whole_unit = Constant<value = int32 {{{FIXED_POINT}}}>()
    half_unit = Constant<value = int32 {{{FIXED_POINT // 2}}}>()
    units = Mul(shares, unit)
    rounded_units = Add(units, half)
    whole_units = Cast<to = 6>(rounded_units)
    weights = Unsqueeze(whole_units, image_axes)
    values = Cast<to = 6>(picked)
    terms = Mul(values, weights)
    sums = ReduceSum<keepdims = 0>(terms, second_axis)
    rounded = Add(sums, half_unit)
    levels = Div(rounded, whole_unit)
    resized = Cast<to = 2>(levels)
"""


def resizing_graph(source: str, target: str, spec: InputSpec) -> onnx.ModelProto:
    """Return a model that fits images of any one size into the square, as training did."""
    is_whole = spec.dtype == "uint8"
    text = _GRAPH.format(
        ir_version=IR_VERSION,
        opset=OPSET,
        source=source,
        target=target,
        size=spec.side,
        channels=spec.channels,
        type="uint8" if is_whole else "float",
        reference="ReduceMax" if spec.keeps_aspect else "Identity",  # What becomes `size` long.
        weighted_sum=_SUM_OF_BYTES if is_whole else _SUM_OF_FLOATS,
    )
    model = onnx.inliner.inline_local_functions(onnx.parser.parse_model(text))
    del model.opset_import[1:]
    return model
