diecast_add_unit_test(NumericsTests Avx2Test.cpp CodecTest.cpp LayoutTest.cpp PlanesTest.cpp
  PropertyTest.cpp RoundingTest.cpp RowEncoderTest.cpp ScaleLayoutTest.cpp
  LINK DiecastNumerics DiecastTesting DiecastUpstreamLLVM)
