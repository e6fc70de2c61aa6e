diecast_add_unit_test(NumericsTests Avx2Test.cpp CodecTest.cpp LayoutTest.cpp PropertyTest.cpp
  RoundingTest.cpp ScaleLayoutTest.cpp
  LINK DiecastNumerics DiecastTesting DiecastUpstreamLLVM)
