"""Python gives the C API the dtype numbers that were released, as CAPITest.cpp pins them in C."""

import pytest
import torch

import diecast
from diecast import _native

RELEASED = """float32 bfloat16 float16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float64
int64 int32 int16 int8 bool uint64 uint32 uint16 uint8"""


def test_each_dtype_crosses_by_its_number():
    for number, name in enumerate(RELEASED.split()):
        dtype = getattr(torch, name)
        described = _native.describe({"x": torch.empty(2, dtype=dtype)})
        assert described[0].dtype == number
        assert described[0].view().dtype == dtype


def test_a_dtype_with_no_number_is_refused():
    with pytest.raises(diecast.Error, match=r"'x' is torch\.float8_e5m2fnuz"):
        _native.describe({"x": torch.empty(2, dtype=torch.float8_e5m2fnuz)})
