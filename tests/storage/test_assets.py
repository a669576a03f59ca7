import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bidaf.storage.assets import to_arrow_array, to_arrow_strings

DTYPES = st.sampled_from(["uint8", "uint32", "int32", "int64", "float16", "float32", "float64"])


@given(arrays(DTYPES, array_shapes(max_dims=2, min_side=0), elements=st.integers(0, 255)))
def test_to_arrow_array_any_layout_matches_pyarrow(array):
    for view in (array, array.T, array[::2]):
        assert to_arrow_array(view).equals(pa.array(np.ravel(view)))


@given(st.lists(st.text()))
def test_to_arrow_strings_any_text_matches_pyarrow(texts):
    assert to_arrow_strings(texts).equals(pa.array(texts, pa.large_string()))
